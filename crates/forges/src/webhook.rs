//! Whether a webhook comes from the forge.

use http::HeaderMap;
use ring::hmac;
use subtle::ConstantTimeEq;

/// Whether a request proves that its sender knows the secret. GitHub and Gitea sign the body, and GitLab sends the
/// secret itself.
pub fn is_genuine(headers: &HeaderMap, body: &[u8], secret: &str) -> bool {
    if secret.is_empty() {
        return false;
    }
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body);
    let signature: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let has = |name: &str, expected: &str| {
        headers.get(name).is_some_and(|value| value.as_bytes().ct_eq(expected.as_bytes()).into())
    };
    has("x-hub-signature-256", &format!("sha256={signature}"))
        || has("x-gitea-signature", &signature)
        || has("x-gitlab-token", secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 2 of RFC 4231.
    const BODY: &[u8] = b"what do ya want for nothing?";
    const SIGNATURE: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

    fn header(name: &'static str, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(http::HeaderName::from_static(name), value.parse().unwrap())])
    }

    #[test]
    fn only_who_knows_the_secret_is_believed() {
        let signed =
            [header("x-hub-signature-256", &format!("sha256={SIGNATURE}")), header("x-gitea-signature", SIGNATURE)];
        for headers in signed {
            assert!(is_genuine(&headers, BODY, "Jefe"));
            assert!(!is_genuine(&headers, b"another body", "Jefe") && !is_genuine(&headers, BODY, "other"));
        }
        assert!(is_genuine(&header("x-gitlab-token", "Jefe"), BODY, "Jefe"));
        assert!(!is_genuine(&header("x-gitlab-token", "Jef"), BODY, "Jefe"));
        assert!(!is_genuine(&header("x-gitlab-token", ""), BODY, ""));
        assert!(!is_genuine(&HeaderMap::new(), BODY, "Jefe"));
    }
}
