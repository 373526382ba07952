//! Reads and writes certificates as PEM text.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::CertificateDer;

const LINE_BYTES: usize = 48;

/// The certificates in a text. Whatever else it holds, such as a private key, is left out.
pub fn decode(text: &str) -> Vec<CertificateDer<'static>> {
    let mut certificates = Vec::new();
    let mut block: Option<String> = None;
    for line in text.lines() {
        let line = line.trim_ascii();
        if !line.starts_with('-') {
            if let Some(block) = &mut block {
                block.push_str(line);
            }
        } else if line == "-----BEGIN CERTIFICATE-----" {
            block = Some(String::new());
        } else if let Some(block) = block.take()
            && let Ok(der) = STANDARD.decode(block)
        {
            certificates.push(der.into());
        }
    }
    certificates
}

pub fn encode(certificate: &[u8]) -> String {
    let lines: Vec<_> = certificate.chunks(LINE_BYTES).map(|chunk| STANDARD.encode(chunk)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
