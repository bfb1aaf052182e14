//! What the library's errors mean for whoever runs nginx.

/// The codes of `krb5.h` count from this.
const FIRST_CODE: i32 = -1_765_328_384;
const MAX_WORDS: usize = 300;

/// `words` are the library's own, which can quote a KDC or a broker.
pub fn explain(code: i32, words: &str) -> String {
    let advice = match code.wrapping_sub(FIRST_CODE) {
        // KRB5KDC_ERR_C_PRINCIPAL_UNKNOWN
        6 => "the KDC does not know the principal: check \"sasl_user\"",
        // KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN
        7 => {
            "the KDC does not know the broker's principal: check \"sasl_service_name\", and the \
             name that the broker is reached by"
        }
        // KRB5KDC_ERR_CLIENT_REVOKED
        18 => "the KDC has locked the principal",
        // KRB5KDC_ERR_PREAUTH_FAILED, KRB5KRB_AP_ERR_BAD_INTEGRITY
        24 | 31 => "the keytab's key is wrong or out of date: export \"sasl_keytab\" again",
        // KRB5KDC_ERR_NEVER_VALID, KRB5KRB_AP_ERR_TKT_NYV, KRB5KRB_AP_ERR_SKEW, KRB5_KDCREP_SKEW
        11 | 33 | 37 | 148 => "this machine's clock and the KDC's disagree: set them",
        // KRB5_REALM_UNKNOWN, KRB5_REALM_CANT_RESOLVE, KRB5_CONFIG_NODEFREALM
        154 | 220 | 224 => "the realm or its KDC is not known: check krb5.conf and \"sasl_user\"",
        // KRB5_KDC_UNREACH
        156 => "the KDC cannot be reached",
        // KRB5_KT_NOTFOUND
        181 => "the keytab has no key for the principal: check \"sasl_user\" and \"sasl_keytab\"",
        _ => "Kerberos has failed",
    };
    let words: String = words.chars().take(MAX_WORDS).filter(|it| !it.is_control()).collect();
    format!("{advice} ({words})")
}
