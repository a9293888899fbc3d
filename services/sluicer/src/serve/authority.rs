//! The certificate authorities that Sluicer makes for itself.
//!
//! An authority's key is worked out from a secret. So all nodes that have the cluster's secret are the same authority,
//! and each signs a certificate for itself when it starts: nothing is handed out, and nothing but the secret is kept.

use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::PrivateKeyDer;
use sha2::{Digest, Sha256};
use sluicer_gateway::{Identity, NODE_NAME};

const DAY: Duration = Duration::from_hours(24);
/// The longest that Apple's systems accept.
const DAYS_VALID_FOR_CLIENTS: u32 = 825;

/// RFC 5915's `ECPrivateKey` in DER, on each side of the 32 bytes of a key on P-256.
const BEFORE_KEY: &[u8] = &[0x30, 0x31, 0x02, 0x01, 0x01, 0x04, 0x20];
const AFTER_KEY: &[u8] = &[0xa0, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// The one that clients trust.
    pub fn for_clients(secret: &str) -> Result<Self> {
        Self::derive("Sluicer", secret)
    }

    /// The one that nodes trust. It signs nothing else.
    pub fn for_nodes(secret: &str) -> Result<Self> {
        Self::derive("Sluicer nodes", secret)
    }

    /// Clients keep copies of the certificate, so the key and the name must come out the same in every version.
    fn derive(purpose: &str, secret: &str) -> Result<Self> {
        let key = [BEFORE_KEY, &Sha256::digest(format!("{purpose}\0{secret}")), AFTER_KEY].concat();
        let key =
            KeyPair::try_from(&PrivateKeyDer::Sec1(key.into())).context("cannot make a key; use another secret")?;
        // With one name for all, a client could not trust two installs.
        let mark = xxhash_rust::xxh3::xxh3_64(key.public_key_raw());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("{purpose} CA {mark:016x}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self(CertifiedIssuer::self_signed(params, key)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn certify_server(&self, names: Vec<String>) -> Result<Identity> {
        let mut params = CertificateParams::new(names).context("--tls-name takes host names in ASCII, and IPs")?;
        params.not_before = date_time_ymd(1970, 1, 1) + std::time::UNIX_EPOCH.elapsed()? - DAY;
        params.not_after = params.not_before + (DAYS_VALID_FOR_CLIENTS - 1) * DAY;
        params.extended_key_usages = vec![ServerAuth];
        self.certify(params)
    }

    /// It does not expire, since the secret could always sign another.
    pub fn certify_node(&self) -> Result<Identity> {
        let mut params = CertificateParams::new([NODE_NAME.into()])?;
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        self.certify(params)
    }

    fn certify(&self, mut params: CertificateParams) -> Result<Identity> {
        params.distinguished_name.push(DnType::CommonName, "Sluicer");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Identity { chain: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// OpenSSL worked out the public key, from the SHA-256 of `Sluicer\0a secret`.
    #[test]
    fn a_secret_always_gives_the_same_key() {
        let key = Authority::for_clients("a secret").unwrap().0.key().public_key_pem();
        assert!(key.contains("MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEyIfsIX3Ut4nwIG5/M09+qwqXaNL1"), "{key}");
    }
}
