//! The key of a project's account. haproxy approves every challenge of an account, so projects must not share one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::PKey;

use crate::hash::sha256;
use crate::model::{ProjectId, SecretBytes};
use crate::secrets::Vault;

/// On the curve P-256. It follows from lbaasd's key and the project, so every controller has it, and nothing is stored.
pub struct AccountKey {
    pub pkcs8: SecretBytes,
    /// As RFC 7638 defines it.
    pub thumbprint: String,
}

impl AccountKey {
    pub fn of(project: &ProjectId, vault: &Vault) -> Result<Self, ErrorStack> {
        let group = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let mut context = BigNumContext::new()?;
        let mut bytes = vault.derive("acme account ", project.as_bytes());
        // The number must be less than the curve's order, whose first bit is set.
        bytes[0] &= 0x7f;
        let private = BigNum::from_slice(&bytes)?;
        let mut public = EcPoint::new(&group)?;
        public.mul_generator2(&group, &private, &mut context)?;
        let mut x = BigNum::new()?;
        let mut y = BigNum::new()?;
        public.affine_coordinates(&group, &mut x, &mut y, &mut context)?;
        let x = BASE64.encode(x.to_vec_padded(32)?);
        let y = BASE64.encode(y.to_vec_padded(32)?);
        let key = PKey::from_ec_key(EcKey::from_private_components(&group, &private, &public)?)?;
        Ok(Self {
            pkcs8: SecretBytes::new(key.private_key_to_pkcs8()?),
            thumbprint: BASE64.encode(sha256(format!(r#"{{"crv":"P-256","kty":"EC","x":"{x}","y":"{y}"}}"#))),
        })
    }
}
