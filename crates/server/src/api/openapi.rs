//! The OpenAPI file: what each handler says of itself, and what holds for them all.

use drover_protocol::{Problem, Update, VERSION};
use utoipa::{
    OpenApi,
    openapi::{
        Content, ObjectBuilder, Ref, ResponseBuilder, Type,
        path::{ParameterBuilder, ParameterIn},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::routes::{PREFIX, Routes};
use crate::{
    extract::Json,
    route_rules::{Access, Placement, Rules},
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Drover", description = "Runs coding agents unattended."),
    components(schemas(Problem, Update)),
    security(("token" = [])),
)]
struct Base;

/// Adds the route that describes the others.
pub(super) fn describe(routes: Routes) -> Routes {
    let descriptions = routes.descriptions.clone();
    let rules = Rules { access: Access::Viewer, placement: Placement::AnyNode };
    routes.merge(Routes::undescribed(&format!("{PREFIX}/openapi.json"), rules, async move || Json(file(&descriptions))))
}

fn file(descriptions: &[fn() -> utoipa::openapi::OpenApi]) -> utoipa::openapi::OpenApi {
    let mut file = Base::openapi();
    for describe in descriptions {
        // Two files may each have a method of one path. `merge` keeps both, and `nest` only the later.
        file.merge(utoipa::openapi::OpenApi::default().nest(PREFIX, describe()));
    }
    file.info.version = VERSION.to_owned();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    file.components.get_or_insert_default().add_security_scheme("token", bearer);

    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("What went wrong").content("application/problem+json", problem).build();
    let key = ParameterBuilder::new()
        .name("Idempotency-Key")
        .parameter_in(ParameterIn::Header)
        .description(Some(
            "A request that is repeated with the same key returns the first reply, and is not run again.",
        ))
        .schema(Some(ObjectBuilder::new().schema_type(Type::String)))
        .build();
    for path in file.paths.paths.values_mut() {
        if let Some(post) = &mut path.post {
            post.parameters.get_or_insert_default().push(key.clone().into());
        }
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    file
}
