//! `drover models`.

use anyhow::Result;

use crate::{
    connect,
    screen::{self, Format, compact_number},
};

pub async fn list(format: Format) -> Result<()> {
    let catalog = connect::client().await?.models().await?;
    let known = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".to_owned());
    let headers = ["model", "context", "output", "$/M in", "$/M out", "alias of"];
    format.print_list(&catalog.items, "no models; `drover doctor` says why", headers, |model| {
        let price = model.price.as_ref();
        [
            model.id.clone(),
            known(model.context_window.map(compact_number)),
            known(model.max_output_tokens.map(compact_number)),
            known(price.map(|price| price.input.to_string())),
            known(price.map(|price| price.output.to_string())),
            model.alias_of.join(", "),
        ]
    })?;
    catalog.errors.iter().for_each(screen::warn);
    Ok(())
}
