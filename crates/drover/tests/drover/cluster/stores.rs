//! Reaching the database, moving to it, and backing it up.

use drover_testkit::{Postgres, say};
use serde_json::json;

use crate::{chat::set_secret, complete, installed, new_key, shell, started, text};

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_store_moves_to_postgres_with_its_open_turn_and_back_through_a_backup() {
    let (mut drover, database) = (started().await, Postgres::start().await);
    drover.model.on("MARK", [shell("echo $GIVEN >> ran"), say("findable")]);
    drover.model.otherwise(say("hello"));
    let session = drover.begin_with("MARK", json!({"mode": "ask", "env": {"GIVEN": "seen"}})).await;
    let (asked, key, url) = (drover.pending().await, new_key(&drover, &["key"]).await, database.url());
    set_secret(&drover, "kept", "value-of-the-secret").await;
    drover.cli(&["store", "migrate", "--to", &url]).await.says("to stop it, run `drover stop`");
    let feed = drover.log("/feed").await;
    drover.terminate().await;
    drover.cli(&["store", "migrate", "--to", "mysql://user:hunter2@host"]).await.exits(2).says("postgres://USER");
    drover.cli(&["store", "migrate", "--to", &url]).await.exits(0).prints("copied and verified 1 sessions");

    drover.start().await;
    assert_eq!(drover.log("/feed").await[..feed.len()], feed);
    drover.attempt("PATCH", &format!("/sessions/{session}"), json!({"mode": "full"})).await;
    drover.allow(&asked).await;
    assert_eq!((drover.finish(&session).await, drover.read("ran")), ("findable".into(), "seen\n".into()));
    assert_eq!(complete(&drover, &key, "chat/m").await.status, 200);
    drover.cli(&["store", "check"]).await.exits(0).prints("0 faults");
    drover.cli(&["store", "backup", "copy.db"]).await.exits(0);
    drover.cli(&["store", "backup", "copy.db"]).await.exits(2).says("exists");
    database.sql("DELETE FROM events WHERE seq = 3").await;
    drover.cli(&["store", "check"]).await.exits(1).prints("missing between 2 and 4");
    drover.terminate().await;

    let mut restored = installed().await;
    std::fs::copy(drover.work.join("copy.db"), restored.home.join("drover.db")).unwrap();
    std::fs::copy(drover.home.join("secret.key"), restored.home.join("secret.key")).unwrap();
    restored.cli(&["store", "migrate", "--to", &url]).await.exits(1).says("already contains data");
    restored.start().await;
    assert_eq!(text(&restored.get("/sessions?q=findable").await["items"][0]["id"]), session);
    assert!(restored.get("/secrets").await["items"][0]["problem"].is_null());
    restored.cli(&["store", "backup", "again.db"]).await.exits(0);
    restored.cli(&["store", "check"]).await.exits(0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn the_database_is_reached_over_tls_with_a_password_and_its_certificate_is_checked() {
    let (mut drover, mut database) = (installed().await, Postgres::start().await);
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    database.sql("ALTER USER drover PASSWORD 'password-of-the-test'").await;
    database.crash().await;
    database.write("server.crt", &own.cert.pem());
    database.write("server.key", &own.signing_key.serialize_pem());
    database.write("postgresql.auto.conf", "ssl = on");
    database.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256");
    database.resume().await;
    drover.write("own.pem", own.cert.pem());
    drover.write("other.pem", other.cert.pem());
    drover.env.insert("DATABASE_PASSWORD".into(), "password-of-the-test".into());
    let configure = |options: &str| {
        let options = options.replace("WORK", &drover.work.to_string_lossy());
        drover.configure(
            "",
            &format!("[store]\nurl = \"{}?{options}\"\npassword_env = \"DATABASE_PASSWORD\"", database.url()),
        );
    };
    for (options, words) in [
        ("sslrootcert=WORK/other.pem", "certificate"),
        ("sslmode=disable", "pg_hba.conf"),
        ("sslmode=often", "verify-full or disable"),
    ] {
        configure(options);
        drover.cli(&["serve", "--listen", "127.0.0.1:0"]).await.says(words);
    }
    configure("sslmode=verify-full&sslrootcert=WORK/own.pem");
    drover.start().await;
    drover.session(json!({})).await;
}
