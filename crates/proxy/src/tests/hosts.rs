//! Ordinary hosts: rules, questions, addresses and the user's own proxy.
//!
//! A [`Fixture`] is a running proxy with a temporary home. A [`Server`] is a mock that records its requests.
//!
//! The fixture resolves `other.test` and `cdn.test` to 127.0.0.1, and a server's page reads `a-page`. An answer of
//! `None` to a question means that nobody could be asked.

use drover_protocol::Verdict::{Allow, Deny};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    fixture::{Fixture, TEST_TIMEOUT, assert_has, send_request},
    server::{Server, start_connect_proxy},
};
use crate::{ProxyEvent, endpoint::Endpoint, questions::MAX_QUESTIONS, socks};

#[tokio::test]
async fn a_new_host_waits_for_one_answer_which_holds_for_the_turn() {
    let server = Server::plain_http().await;
    let mut fixture = Fixture::start().await;
    let url = format!("http://other.test:{}/a", server.port);
    let first = fixture.request(&format!("GET {url}?private")).await;
    let question = fixture.question().await;
    let second = fixture.request(&format!("GET {url}")).await;
    assert_eq!(question.host, "other.test");
    assert_eq!(question.request, Some(format!("GET {url}")));
    assert!(server.received_requests().is_empty());

    fixture.proxy.answer(question.id, Some(true));
    assert_has(&first.await.unwrap(), "a-page");
    assert_has(&second.await.unwrap(), "a-page");
    assert_eq!(server.received_requests()[0].header("host"), Some(&*format!("other.test:{}", server.port)));
    assert_eq!(fixture.events.try_recv(), Ok(ProxyEvent::HostReached("other.test".to_owned())));
    assert!(fixture.events.try_recv().is_err());

    fixture.proxy.begin_turn();
    let third = fixture.request(&format!("GET {url}")).await;
    let question = fixture.question().await;
    fixture.proxy.answer(question.id, Some(false));
    assert_has(&third.await.unwrap(), "403");
    assert_has(&fixture.get(&url).await, "its approval was denied");
    assert_eq!(fixture.proxy.take_refusals().len(), 1);
    assert!(fixture.proxy.take_refusals().is_empty());
}

#[tokio::test]
async fn a_question_outlasts_its_client_and_ends_with_no_answer_or_a_rule() {
    let server = Server::plain_http().await;
    let mut fixture = Fixture::start().await;
    let line = format!("GET http://other.test:{}/", server.port);
    let impatient = fixture.request(&line).await;
    let question = fixture.question().await;
    impatient.abort();
    impatient.await.unwrap_err();
    assert_eq!(fixture.proxy.questions().len(), 1);
    fixture.proxy.answer(question.id, None);

    let waiting = fixture.request(&line).await;
    let question = fixture.question().await;
    fixture.proxy.answer(question.id, None);
    assert_has(&waiting.await.unwrap(), "nobody could be asked");

    let waiting = fixture.request(&line).await;
    fixture.question().await;
    fixture.add_rule(Allow, "other.test");
    assert_has(&waiting.await.unwrap(), "a-page");
    assert!(fixture.proxy.questions().is_empty());
}

#[tokio::test]
async fn questions_are_bounded() {
    let mut fixture = Fixture::start().await;
    for number in 0..MAX_QUESTIONS {
        fixture.request(&format!("GET http://host{number}.test/")).await;
        fixture.question().await;
    }
    assert_has(&fixture.get("http://more.test/").await, "already wait");
}

#[tokio::test]
async fn refusals_say_why() {
    let server = Server::plain_http().await;
    let port = server.port;
    let mut fixture = Fixture::start().await;
    fixture.add_rule(Allow, "*.test");
    fixture.add_rule(Deny, "cdn.test");
    fixture.context.policy.may_ask = false;
    fixture.prepare();
    for (host, reason) in [
        ("CDN.test.", "the rule `deny host cdn.test`"),
        ("other.test", "its address is private; to allow it, the user can run `drover policy allow host other.test`"),
        ("localhost", "its address is private"),
        ("2130706433", "allow host 127.0.0.1"),
        ("new.invalid", "read-only"),
        ("a..test", "not valid"),
    ] {
        assert_has(&fixture.tunnel(host, port).await.unwrap_err(), "403");
        assert_has(&fixture.proxy.take_refusals().concat(), reason);
    }
    assert_has(&fixture.get("/relative").await, "not valid");
    assert!(server.received_requests().is_empty());
}

#[tokio::test]
async fn connect_and_socks_give_tunnels_that_end_with_the_proxy() {
    let server = Server::plain_http().await;
    let mut fixture = Fixture::start().await;
    fixture.add_rule(Allow, "other.test");
    let tunnel = fixture.tunnel("other.test", server.port).await.unwrap();
    assert_has(&send_request(tunnel, "PUT /", "data").await, "a-page");

    let mut stream = fixture.connect().await;
    socks::connect(&mut stream, None, &Endpoint::new("other.test", server.port).unwrap()).await.unwrap();
    assert_has(&send_request(stream, "GET /", "").await, "a-page");

    let mut stream = fixture.connect().await;
    let [high, low] = server.port.to_be_bytes();
    // SOCKS 5: a greeting, and a request to connect to 127.0.0.1. The reply code 2 means "not allowed".
    stream.write_all(&[5, 1, 0, 5, 1, 0, 1, 127, 0, 0, 1, high, low]).await.unwrap();
    let mut replies = [0; 4];
    stream.read_exact(&mut replies).await.unwrap();
    assert_eq!(replies, [5, 0, 5, 2]);

    let mut tunnel = fixture.tunnel("other.test", server.port).await.unwrap();
    drop(fixture);
    assert_eq!(timeout(TEST_TIMEOUT, tunnel.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
}

#[tokio::test]
async fn the_users_own_proxy_is_used() {
    let server = Server::plain_http().await;
    let plain_proxy = Server::plain_http().await;
    let (proxy_port, head) = start_connect_proxy(server.port).await;
    let mut fixture = Fixture::start().await;
    fixture.add_rule(Allow, "other.test");
    fixture.set_variable("http_proxy", &format!("me:pw@127.0.0.1:{}", plain_proxy.port));
    let setup = fixture.set_variable("HTTPS_PROXY", &format!("http://me:pw@127.0.0.1:{proxy_port}"));
    assert_eq!(setup.variables["HTTPS_PROXY"], format!("http://127.0.0.1:{}", fixture.port));

    let tunnel = fixture.tunnel("other.test", server.port).await.unwrap();
    assert_has(&send_request(tunnel, "GET /", "").await, "a-page");
    assert_has(&head.lock(), &format!("CONNECT other.test:{} ", server.port));
    assert_has(&head.lock(), "Proxy-Authorization: Basic bWU6cHc=");

    let url = format!("http://other.test:{}/a", server.port);
    fixture.get(&url).await;
    assert_eq!(plain_proxy.received_requests()[0].line, format!("GET {url}"));
    assert_eq!(plain_proxy.received_requests()[0].header("proxy-authorization"), Some("Basic bWU6cHc="));

    fixture.set_variable("no_proxy", "other.test");
    fixture.get(&url).await;
    assert_eq!(server.received_requests()[1].line, "GET /a");
}

#[tokio::test]
async fn the_users_own_proxy_may_speak_socks() {
    let server = Server::plain_http().await;
    let mut outer = Fixture::start().await;
    outer.add_rule(Allow, "other.test");
    let mut fixture = Fixture::start().await;
    fixture.add_rule(Allow, "other.test");
    fixture.set_variable("all_proxy", &format!("socks5h://127.0.0.1:{}", outer.port));
    assert_has(&fixture.get(&format!("http://other.test:{}/", server.port)).await, "a-page");
    assert_eq!(outer.events.try_recv(), Ok(ProxyEvent::HostReached("other.test".to_owned())));
}

#[tokio::test]
async fn the_users_variables_are_extended_without_their_secrets() {
    let mut fixture = Fixture::start().await;
    fixture.set_variable("NPM_CONFIG_HTTPS_PROXY", "http://me:pw@proxy.test");
    let variables = fixture.set_variable("MAVEN_OPTS", "-Xmx1g -Dhttps.proxyPassword='a b' -Dx=y").variables;
    assert!(variables["MAVEN_OPTS"].starts_with("-Xmx1g -Dx=y -Dhttp.proxyHost=127.0.0.1 "));
    assert_eq!(variables["NPM_CONFIG_HTTPS_PROXY"], variables["https_proxy"]);
}
