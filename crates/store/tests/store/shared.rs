//! What only PostgreSQL has to do.

use drover_store::{Address, Error, Fence, Store};
use drover_testkit::{Postgres, eventually, within};
use futures_util::future::join_all;

use crate::{commit, connect, found, open, say};

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn nodes_that_start_and_write_at_once_leave_one_store_and_no_gap() {
    let database = Postgres::start().await;
    let stores = join_all(["a", "b", "c"].map(|node| connect(&database, node))).await;
    let names: Vec<_> = (0..300).map(|number| (number % 100).to_string()).collect();
    let writes = names
        .iter()
        .zip(stores.iter().cycle())
        .map(|(name, store)| store.commit(commit(name, Fence::default(), &["a", "b"])));
    assert_eq!(join_all(writes).await.iter().filter(|result| result.is_ok()).count(), 100);
    for store in &stores {
        within("the head", store.watch_feed_head().wait_for(|head| *head == 200)).await.unwrap();
        assert_eq!((store.id(), store.check().await.unwrap()), (stores[0].id(), (Vec::new(), 200)));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn work_that_has_met_an_outage_is_refused_until_it_is_read_anew() {
    let mut database = Postgres::start().await;
    let store = connect(&database, "a").await;
    let fence = store.commit(commit("s", Fence::default(), &["a"])).await.unwrap();
    database.crash().await;
    assert!(matches!(store.ping().await, Err(Error::Down(_))));
    database.resume().await;
    eventually("a refusal", async || {
        matches!(store.commit(commit("s", fence, &["b"])).await, Err(Error::Conflict)).then_some(())
    })
    .await;
    let (_, fence) = eventually("the session", async || store.session(&"s".into()).await.ok()?).await;
    assert_eq!(store.commit(commit("s", fence, &["b"])).await.unwrap().head, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn only_the_start_of_a_long_text_is_searched() {
    let database = Postgres::start().await;
    let store = connect(&database, "a").await;
    say(&store, "s", &format!("{} within {} beyond", "x ".repeat(127 << 10), "x ".repeat(1 << 10))).await;
    assert_eq!([found(&store, "within").await.len(), found(&store, "beyond").await.len()], [1, 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn both_backends_have_the_same_columns_and_a_newer_format_is_refused() {
    let (database, (file, folder)) = (Postgres::start().await, open().await);
    let copied = file.copy_to(connect(&database, "a").await).await.unwrap();
    let query =
        "SELECT t.name, group_concat(c.name, ',' ORDER BY cid) FROM sqlite_master t, pragma_table_info(t.name) c
                 WHERE t.type = 'table' AND t.name NOT LIKE 'search%' GROUP BY 1";
    let sqlite = rusqlite::Connection::open(folder.path().join("db")).unwrap();
    let tables: Vec<(String, String)> =
        sqlite.prepare(query).unwrap().query_map([], |row| row.try_into()).unwrap().flatten().collect();
    assert_eq!(tables.len(), copied.len(), "a table is not copied");
    let query = "SELECT table_name, string_agg(column_name, ',' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_schema = 'public' GROUP BY 1";
    let theirs = database.sql(query).await;
    tables.iter().for_each(|(table, columns)| {
        assert!(theirs.lines().any(|line| line == format!("{table}|{columns}")), "{table}")
    });

    database.sql("INSERT INTO format VALUES (999)").await;
    assert!(matches!(
        Store::connect(Address::parse(&database.url(), None).unwrap(), "a").await,
        Err(Error::Newer { found: 999, .. })
    ));
}
