//! SCRAM as in RFC 5802 and 7677, and as Kafka has it: no channel binding and no SASLprep.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha512};

use super::Secret;

/// Kafka's own range. Fewer would make the proof cheap to crack, and more would stall the worker.
const ITERATIONS: RangeInclusive<u32> = 4096..=16384;
/// A cluster has one salt per user, but a service may put several clusters behind its addresses.
const KEPT_KEYS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hash {
    Sha256,
    Sha512,
}

/// What outlives a connection.
pub(crate) struct Keyring {
    seed: u128,
    nonces: u64,
    /// Oldest first.
    keys: Vec<Key>,
}

struct Key {
    password: Secret,
    salt: Vec<u8>,
    iterations: u32,
    salted_password: Vec<u8>,
}

pub(crate) struct First {
    nonce: String,
    /// The first message without its header.
    bare: String,
}

/// Only a server that knows the password can sign the exchange.
pub(crate) struct Expectation {
    hash: Hash,
    server_key: Vec<u8>,
    transcript: String,
}

impl Keyring {
    /// Nonces are as hard to guess as `seed`.
    pub fn new(seed: u128) -> Self {
        Self { seed, nonces: 0, keys: Vec::new() }
    }

    pub(super) fn nonce(&mut self) -> String {
        self.nonces += 1;
        let bytes = Hash::Sha256.mac(&self.seed.to_be_bytes(), &self.nonces.to_be_bytes());
        BASE64.encode(&bytes[..18])
    }

    fn salted_password(
        &mut self,
        hash: Hash,
        password: &str,
        salt: Vec<u8>,
        iterations: u32,
    ) -> &[u8] {
        let known = self.keys.iter().position(|key| {
            key.password.expose() == password && key.salt == salt && key.iterations == iterations
        });
        let at = known.unwrap_or_else(|| {
            self.keys.drain(..(self.keys.len() + 1).saturating_sub(KEPT_KEYS));
            let salted_password = hash.derive(password.as_bytes(), &salt, iterations);
            self.keys.push(Key { password: password.into(), salt, iterations, salted_password });
            self.keys.len() - 1
        });
        &self.keys[at].salted_password
    }
}

impl First {
    /// Each of the extensions starts with a comma.
    pub fn new(user: &str, nonce: String, extensions: &str) -> (Self, String) {
        let bare =
            format!("n={},r={nonce}{extensions}", user.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("n,,{bare}");
        (Self { nonce, bare }, message)
    }

    pub fn prove(
        self,
        challenge: &[u8],
        hash: Hash,
        password: &str,
        keyring: &mut Keyring,
    ) -> Result<(Expectation, String), &'static str> {
        const MALFORMED: &str = "its challenge is malformed";
        let challenge = str::from_utf8(challenge).map_err(|_| MALFORMED)?;
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next().and_then(|it| it.strip_prefix(name)).ok_or(MALFORMED);
        let (nonce, salt, iterations) = (field("r=")?, field("s=")?, field("i=")?);
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err("its nonce does not continue ours, so its challenge may be a replay");
        }
        let salt = BASE64.decode(salt).map_err(|_| MALFORMED)?;
        let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count));
        let iterations = iterations.ok_or("its iteration count is not from 4096 to 16384")?;

        let salted_password = keyring.salted_password(hash, password, salt, iterations);
        let client_key = hash.mac(salted_password, b"Client Key");
        // `biws` is the header, `n,,`, in base64.
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.bare);
        let signature = hash.mac(&hash.digest(&client_key), transcript.as_bytes());
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let server_key = hash.mac(salted_password, b"Server Key");
        let reply = format!("{unproved},p={}", BASE64.encode(proof));
        Ok((Expectation { hash, server_key, transcript }, reply))
    }
}

impl Expectation {
    pub fn check(self, last: &[u8]) -> Result<(), &'static str> {
        let first_field = last.split(|&byte| byte == b',').next().unwrap_or_default();
        if first_field.starts_with(b"e=") {
            return Err("it does not accept the user and password");
        }
        let signature = first_field.strip_prefix(b"v=").and_then(|text| BASE64.decode(text).ok());
        let is_signed =
            |it: Vec<u8>| self.hash.verify(&self.server_key, self.transcript.as_bytes(), &it);
        signature.is_some_and(is_signed).then_some(()).ok_or(
            "its signature is wrong, so it does not know the password and may be an impostor",
        )
    }
}

/// Evaluates `$body` with `$digest` as the type of `$hash`.
macro_rules! with_digest {
    ($hash:expr, $digest:ident, $body:expr) => {
        match $hash {
            Hash::Sha256 => {
                type $digest = Sha256;
                $body
            }
            Hash::Sha512 => {
                type $digest = Sha512;
                $body
            }
        }
    };
}

impl Hash {
    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        with_digest!(self, D, D::digest(bytes).to_vec())
    }

    fn mac(self, key: &[u8], bytes: &[u8]) -> Vec<u8> {
        with_digest!(self, D, keyed::<Hmac<D>>(key, bytes).finalize().into_bytes().to_vec())
    }

    /// In constant time.
    fn verify(self, key: &[u8], bytes: &[u8], signature: &[u8]) -> bool {
        with_digest!(self, D, keyed::<Hmac<D>>(key, bytes).verify_slice(signature).is_ok())
    }

    fn derive(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        with_digest!(self, D, {
            let mut key = vec![0; D::output_size()];
            pbkdf2::pbkdf2_hmac::<D>(password, salt, iterations, &mut key);
            key
        })
    }
}

fn keyed<M: KeyInit + Mac>(key: &[u8], bytes: &[u8]) -> M {
    M::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const CHALLENGE: &str =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    fn prove(
        challenge: &str,
        password: &str,
        keyring: &mut Keyring,
    ) -> Result<(Expectation, String), &'static str> {
        First::new("user", NONCE.into(), "").0.prove(
            challenge.as_bytes(),
            Hash::Sha256,
            password,
            keyring,
        )
    }

    #[test]
    fn the_example_of_rfc_7677_passes() {
        assert_eq!(First::new("user", NONCE.into(), "").1, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let (expectation, reply) = prove(CHALLENGE, "pencil", &mut Keyring::new(0)).unwrap();
        assert_eq!(
            reply,
            "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
             p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
        );
        assert_eq!(expectation.check(SIGNATURE.as_bytes()), Ok(()));
    }

    #[test]
    fn a_forged_signature_and_a_doubtful_challenge_are_refused() {
        let keyring = &mut Keyring::new(0);
        for forged in [&SIGNATURE.replace("6r", "7r"), &SIGNATURE[..10], "v=", "", "x"] {
            let (expectation, _) = prove(CHALLENGE, "pencil", keyring).unwrap();
            assert!(expectation.check(forged.as_bytes()).unwrap_err().contains("impostor"));
        }
        for (old, new, complaint) in [
            ("r=rO", "r=xO", "nonce"),
            ("%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0", "", "nonce"),
            ("4096", "4095", "iteration"),
            ("4096", "16385", "iteration"),
            ("4096", "99999999999", "iteration"),
            ("s=W", "s=!", "malformed"),
            ("r=", "m=extension,r=", "malformed"),
        ] {
            let error = prove(&CHALLENGE.replace(old, new), "pencil", keyring).err().unwrap();
            assert!(error.contains(complaint), "{new}: {error}");
        }
    }

    #[test]
    fn a_key_is_derived_once_for_its_password_and_salt_and_nonces_differ() {
        let keyring = &mut Keyring::new(0);
        let reply = prove(CHALLENGE, "pencil", keyring).unwrap().1;
        assert_eq!(prove(CHALLENGE, "pencil", keyring).unwrap().1, reply);
        assert_eq!(keyring.keys.len(), 1);
        assert_ne!(prove(CHALLENGE, "rotated", keyring).unwrap().1, reply);
        for iterations in 4097..4097 + KEPT_KEYS {
            prove(&CHALLENGE.replace("4096", &iterations.to_string()), "pencil", keyring).unwrap();
        }
        assert_eq!(keyring.keys.len(), KEPT_KEYS);
        assert_ne!(keyring.nonce(), keyring.nonce());
        assert_ne!(Keyring::new(1).nonce(), Keyring::new(2).nonce());
    }
}
