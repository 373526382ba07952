//! Pairing, signing in, roles and TLS.

use drover_testkit::{Drover, Events, Response, assert_holds, say};
use serde_json::{Value, json};

use crate::{installed, shell, started, text};

async fn knock(drover: &Drover, route: &str, mut body: Value, from: &str) -> Response {
    body["name"] = "phone".into();
    drover.send(drover.request("POST", &format!("/api/v1/{route}")).header("x-forwarded-for", from).json(&body)).await
}

async fn pair(drover: &Drover, role: &str) -> Value {
    let code = drover.post("/pairing-codes", json!({"role": role})).await["code"].take();
    knock(drover, "pair", json!({"code": code}), "").await.json
}

fn with(drover: &Drover, issued: &Value, method: &str, path: &str) -> reqwest::RequestBuilder {
    drover.request(method, path).bearer_auth(text(&issued["token"]))
}

#[tokio::test]
async fn a_code_works_once_and_guessing_locks_out_digits_across_a_restart_but_no_link() {
    let mut drover = started().await;
    let shown = drover.cli(&["pair"]).await.exits(0).prints("▀").says("server.public_url").stdout;
    let digits = shown.split_whitespace().last().unwrap();
    drover.restart().await;
    let issued = knock(&drover, "pair", json!({"code": format!("{} {}", &digits[..3], &digits[3..])}), "").await.json;
    assert!(issued["device"]["role"] == "approver" && !drover.stores(text(&issued["token"])));
    for number in 0..5 {
        knock(&drover, "pair", json!({"code": digits}), &format!("192.0.2.{number}")).await.refuses(
            401,
            "wrong_code",
            "used",
        );
    }
    let made = drover.post("/pairing-codes", json!({})).await;
    let secret = text(&made["link"]).rsplit('/').next().unwrap();
    drover.restart().await;
    let cooling = knock(&drover, "pair", json!({"code": made["code"]}), "").await;
    assert!(cooling.status == 429 && cooling.headers.contains_key("retry-after") && !drover.stores(secret));
    assert_eq!(knock(&drover, "pair", json!({"code": secret}), "").await.status, 201);
    let made = drover.post("/pairing-codes", json!({})).await;
    assert_eq!(drover.get("/pairing-codes").await["items"][0]["id"], made["id"]);
    drover.cli(&["devices", "unlock"]).await.exits(0);
    assert_eq!(knock(&drover, "pair", json!({"code": made["id"]}), "").await.status, 401);
    assert_eq!(knock(&drover, "pair", json!({"code": made["code"]}), "").await.status, 201);
    assert_eq!(drover.get("/pairing-codes").await["items"], json!([]));

    let link = drover.cli(&["open", "--print"]).await.prints(&format!("{}/#/pair/", drover.url())).stdout;
    rusqlite::Connection::open(drover.home.join("drover.db"))
        .unwrap()
        .execute("UPDATE pairing_codes SET expires_at = expires_at - 120000", [])
        .unwrap();
    assert_eq!(knock(&drover, "sign-in", json!({"code": link.rsplit('/').next()}), "").await.status, 401);
}

#[tokio::test]
async fn each_route_takes_its_role() {
    let drover = started().await;
    let (viewer, approver) = (pair(&drover, "viewer").await, pair(&drover, "approver").await);
    let gate = drover_testkit::Gate::new();
    drover.model.on("HELD", [say("a").wait(&gate)]);
    let run = drover.post("/keys", json!({"name": "run", "session_id": drover.begin("HELD").await})).await;
    let (key, revoked) = (drover.post("/keys", json!({"name": "key"})).await, pair(&drover, "owner").await);
    drover.cli(&["devices", "revoke", text(&revoked["device"]["id"])]).await.exits(0);
    let owner = pair(&drover, "owner").await;
    let (file, mut let_in) = (drover.get("/openapi.json").await, Vec::new());
    for (path, methods) in file["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.ends_with("/sign-out")) {
        for (method, operation) in methods.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.replace(['{', '}'], ""));
            let stranger = drover.send(drover.request(&method, &path)).await;
            assert_eq!(stranger.status == 401, operation["security"].is_null(), "{method} {path}");
            for issued in [&run, &key, &revoked] {
                assert_eq!(
                    drover.send(with(&drover, issued, &method, &path)).await.status,
                    stranger.status,
                    "{method} {path}"
                );
            }
            // A body that is not JSON keeps most routes from doing anything.
            for token in
                [drover.token(), text(&owner["token"]).to_owned()].iter().filter(|_| !path.ends_with("/password"))
            {
                let status = drover.send(drover.request(&method, &path).bearer_auth(token).body("?")).await.status;
                assert!(![401, 403, 500].contains(&status), "{method} {path}: {status}");
            }
            for (role, issued) in [("viewer", &viewer), ("approver", &approver)] {
                let is_let_in = drover.send(with(&drover, issued, &method, &path)).await.status != 403;
                assert!(
                    !is_let_in
                        || !["/settings", "/secrets", "/devices", "/keys", "/mcp"].iter().any(|own| path.contains(own)),
                    "{path}"
                );
                let_in.extend(
                    (is_let_in && stranger.status == 401 && method != "GET" && !path.ends_with("/push"))
                        .then(|| format!("{role} {path}")),
                );
            }
        }
    }
    let_in.sort();
    assert_eq!(let_in, ["approver /api/v1/interactions/id/resolution", "approver /api/v1/sessions/id/interrupt"]);
    for (issued, path) in
        [&run, &key].into_iter().flat_map(|issued| ["/v1/models", "/mcp", "/metrics"].map(|path| (issued, path)))
    {
        assert_eq!(
            drover.send(with(&drover, issued, "GET", path)).await.status,
            if path == "/v1/models" { 200 } else { 401 }
        );
    }
    for (path, status) in [("/v1/models", 401), ("/mcp", 403), ("/metrics", 403), ("/api/v1/sessions", 200)] {
        assert_eq!(drover.send(with(&drover, &approver, "GET", path)).await.status, status, "{path}");
    }

    drover.model.on("MARK", [shell("touch ran"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let path = format!("/api/v1/interactions/{}/resolution", text(&drover.pending().await["id"]));
    drover.send(with(&drover, &approver, "POST", &path).json(&json!({"decision": "allow"}))).await;
    drover.finish(&session).await;
    assert_holds(&drover.event(&session, "policy.decided", 2).await["person"], "(phone)");
}

#[tokio::test]
async fn rotating_and_revoking_close_a_devices_streams() {
    let drover = started().await;
    for verb in ["rotate", "revoke"] {
        let issued = pair(&drover, "viewer").await;
        let mut stream = Events::open(with(&drover, &issued, "GET", "/api/v1/feed")).await;
        let spare = drover.post("/pairing-codes", json!({})).await;
        let token = drover.cli(&["devices", verb, &text(&issued["device"]["id"])[..8]]).await.exits(0).stdout;
        while stream.next().await.is_some() {}
        assert_eq!(knock(&drover, "pair", json!({"code": spare["code"]}), "").await.status, 401);
        assert_eq!(drover.send(with(&drover, &issued, "GET", "/api/v1/me")).await.status, 401);
        let renewed = drover.send(with(&drover, &json!({"token": token.trim()}), "GET", "/api/v1/me")).await;
        assert_eq!(renewed.status == 200, verb == "rotate");
    }
    assert_eq!(drover.cli(&["devices"]).await.stdout.matches("phone").count(), 1);
}

#[tokio::test]
async fn an_owner_that_is_made_a_viewer_loses_its_streams_and_its_codes() {
    let drover = started().await;
    let issued = pair(&drover, "owner").await;
    let id = text(&issued["device"]["id"]);
    let mut stream = Events::open(with(&drover, &issued, "GET", "/api/v1/feed")).await;
    let spare = drover.post("/pairing-codes", json!({"role": "owner"})).await;
    drover.cli(&["devices", "edit", id, "--name", " "]).await.exits(2).says("1 to 100");
    drover.cli(&["devices", "edit", id, "--name", "Tablet", "--role", "viewer"]).await.exits(0).prints("Tablet");
    while stream.next().await.is_some() {}
    assert_eq!(drover.send(with(&drover, &issued, "GET", "/api/v1/devices")).await.status, 403);
    assert_eq!(knock(&drover, "pair", json!({"code": spare["code"]}), "").await.status, 401);
}

#[tokio::test]
async fn a_password_has_a_guard_for_each_address_and_a_cookie_needs_its_proof() {
    let drover = started().await;
    drover.cli_with_input(&["devices", "password"], "short\n").await.says("8 to 1024");
    drover.cli_with_input(&["devices", "password"], "long enough\r\n").await.exits(0);
    assert!(drover.stores("$argon2id$") && !drover.stores("long enough"));
    let (right, wrong) = (json!({"password": "long enough"}), json!({"password": "wrong"}));
    for number in 0..5 {
        assert_eq!(knock(&drover, "pair", wrong.clone(), &format!("192.0.2.{number}")).await.status, 401);
    }
    assert_eq!(knock(&drover, "pair", right.clone(), "192.0.2.9").await.status, 429);
    drover.attempt("PATCH", "/settings", json!({"server": {"trusted_proxies": ["127.0.0.0/8"]}})).await;
    assert_eq!(knock(&drover, "pair", right.clone(), "192.0.2.9, nonsense").await.status, 429);

    let signed = knock(&drover, "sign-in", right, "127.0.0.1, 192.0.2.9").await;
    let (cookie, terms) = signed.headers["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(terms.contains("HttpOnly; SameSite=Strict") && !signed.text.contains("drb_"));
    let ask = async |method, route: &str, proof: &str| {
        drover
            .send(
                drover
                    .request(method, &format!("/api/v1/{route}"))
                    .header("cookie", cookie)
                    .header("drover-proof", proof),
            )
            .await
            .status
    };
    let proof = text(&signed.json["proof"]);
    let statuses = [
        ask("GET", "settings", "").await,
        ask("GET", "settings", proof).await,
        ask("POST", "sign-out", proof).await,
        ask("GET", "me", proof).await,
    ];
    assert_eq!(statuses, [401, 200, 204, 401]);
}

#[tokio::test]
async fn tls_follows_its_file_and_plain_http_is_for_this_machine() {
    let mut drover = installed().await;
    drover.configure("", "[server]\ncertificate = \"site.pem\"");
    drover.cli(&["serve", "--listen", "127.0.0.1:0"]).await.exits(2).says("site.pem");
    for round in 0..2 {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        drover.write(
            "../home/.drover/site.pem",
            format!("\u{feff}{}{}", made.cert.pem(), made.signing_key.serialize_pem()),
        );
        if round == 0 {
            drover.start().await;
        }
        let root = reqwest::Certificate::from_der(made.cert.der()).unwrap();
        let browser = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        assert_eq!(
            browser.get(drover.url().replace("http:", "https:") + "/healthz").send().await.unwrap().status(),
            200
        );
    }
    drover.cli(&["sessions"]).await.exits(0);
    let other = reqwest::Client::builder().no_proxy().local_address("127.0.0.2".parse().ok()).build().unwrap();
    assert_eq!(other.get(drover.url() + "/healthz").send().await.unwrap().status(), 400);
}

#[tokio::test]
async fn listening_beyond_loopback_without_tls_warns() {
    let drover = installed().await;
    drover_testkit::Process::piped(drover.command(&["serve", "--listen", "0.0.0.0:0"]))
        .shows("server.certificate")
        .await;
}

#[tokio::test]
async fn a_browser_is_one_device_and_its_pushes_end_with_its_token() {
    let drover = started().await;
    let origin = "http://127.0.0.1:1";
    drover.attempt("PATCH", "/settings", json!({"notifications": {"push_origins": [origin]}})).await;
    let count = async |list: &str| drover.get(list).await["items"].as_array().unwrap().len();
    let new_code = async || drover.post("/pairing-codes", json!({"link_only": true})).await["code"].take();
    let sign_in = async |cookie: &str, code: Value| {
        let request = drover.request("POST", "/api/v1/sign-in").header("cookie", cookie);
        drover.send(request.json(&json!({"name": "phone", "code": code}))).await
    };
    let cookie_of =
        |signed: &Response| signed.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    let subscribe = async |signed: &Response| {
        let p256dh = drover.get("/push").await["public_key"].take();
        let subscription = json!({"endpoint": origin, "keys": {"p256dh": p256dh, "auth": "A".repeat(22)}});
        let request = drover.request("PUT", "/api/v1/push").header("cookie", cookie_of(signed));
        drover.send(request.header("drover-proof", text(&signed.json["proof"])).json(&subscription)).await.status
    };

    let first = sign_in("", new_code().await).await;
    let cookie = cookie_of(&first);
    let as_bearer = drover.request("GET", "/api/v1/me").bearer_auth(cookie.split_once('=').unwrap().1);
    assert_eq!(drover.send(as_bearer).await.status, 401);
    assert_eq!(sign_in(&cookie, "drl_wrong".into()).await.status, 401);
    assert_eq!(subscribe(&first).await, 200);

    let second = sign_in(&cookie, new_code().await).await;
    assert_eq!((subscribe(&first).await, count("/devices").await), (401, 1));
    drover.get(&format!("/channels/device:{}", text(&second.json["device"]["id"]))).await;

    // The browser has lost its cookie, and kept its subscription.
    let third = sign_in("", new_code().await).await;
    assert_eq!((subscribe(&third).await, count("/channels").await), (200, 1));
    drover.cli(&["devices", "rotate", text(&third.json["device"]["id"])]).await.exits(0);
    assert_eq!(count("/channels").await, 0);
}
