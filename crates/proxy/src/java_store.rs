//! Writes a trust store for Java, which reads no PEM.
//!
//! It is PKCS #12 (RFC 7292) with no encryption and no checksum, so it opens with any password or none.

const INTEGER: u8 = 0x02;
const OCTET_STRING: u8 = 0x04;
const OBJECT_ID: u8 = 0x06;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const EXPLICIT: u8 = 0xa0;

const VERSION: u8 = 3;
/// 1.2.840.113549.1.7.1
const DATA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 1];
/// 1.2.840.113549.1.12.10.1.3
const CERTIFICATE_BAG: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 12, 10, 1, 3];
/// 1.2.840.113549.1.9.22.1
const X509_CERTIFICATE: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 22, 1];
/// 2.16.840.1.113894.746875.1.1. Java trusts only the certificates that have this attribute.
const TRUSTED_FOR: &[u8] = &[0x60, 0x86, 0x48, 1, 0x86, 0xf9, 0x66, 0xad, 0xca, 0x7b, 1, 1];
/// 2.5.29.37.0
const ANY_USE: &[u8] = &[0x55, 0x1d, 0x25, 0];

/// The entries of a store for some certificates, one after the other.
pub fn entries<'a>(certificates: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let uses = der(SET, &[&der(OBJECT_ID, &[ANY_USE])]);
    let attributes = der(SET, &[&der(SEQUENCE, &[&der(OBJECT_ID, &[TRUSTED_FOR]), &uses])]);
    let bag_type = der(OBJECT_ID, &[CERTIFICATE_BAG]);
    let mut entries = Vec::new();
    for certificate in certificates {
        let bag = der(EXPLICIT, &[&typed_bytes(X509_CERTIFICATE, certificate)]);
        entries.extend_from_slice(&der(SEQUENCE, &[&bag_type, &bag, &attributes]));
    }
    entries
}

/// A whole store, from results of [`entries`].
pub fn store(entries: &[&[u8]]) -> Vec<u8> {
    let contents = typed_bytes(DATA, &der(SEQUENCE, entries));
    let safe = typed_bytes(DATA, &der(SEQUENCE, &[&contents]));
    der(SEQUENCE, &[&der(INTEGER, &[&[VERSION]]), &safe])
}

fn typed_bytes(kind: &[u8], bytes: &[u8]) -> Vec<u8> {
    der(SEQUENCE, &[&der(OBJECT_ID, &[kind]), &der(EXPLICIT, &[&der(OCTET_STRING, &[bytes])])])
}

/// One value in DER: its tag, its length, and its parts.
fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let mut value = vec![tag];
    if length < 0x80 {
        value.push(length as u8);
    } else {
        let digits = &length.to_be_bytes()[length.leading_zeros() as usize / 8..];
        value.push(0x80 | digits.len() as u8);
        value.extend_from_slice(digits);
    }
    for part in parts {
        value.extend_from_slice(part);
    }
    value
}
