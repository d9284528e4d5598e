//! A Kafka client's properties file, in Java's keys or librdkafka's.
//!
//! No message quotes a value: a misplaced line may be a password.

use std::collections::BTreeMap;
use std::path::Path;

use skidway_security::Secret;
use skidway_text::is_quoted;
use skidway_text::properties::{Property, parse};

use super::{AccessOptions, Store, read_file};
use crate::failure::{Failure, Result};
use crate::output::print_notice;
use crate::password::Password;
use crate::phrases::list;

pub(super) fn read(path: &Path) -> Result<AccessOptions> {
    layer(&read_file(path)?).map_err(|failure| failure.about(format!("{path:?}")))
}

/// Each key with its line and its value. They are taken out as they are understood.
struct Properties(BTreeMap<String, (usize, String)>);

fn layer(file: &[u8]) -> Result<AccessOptions> {
    let found = parse(file).map_err(Failure::invalid)?;
    let quoted = found.iter().filter(|it| is_quoted(it.value.trim()));
    let quoted = Vec::from_iter(quoted.map(|it| it.line));
    interpret(found).map_err(|failure| match quoted[..] {
        [] => failure,
        _ => failure.note(format!(
            "quotes are part of a value in a properties file; see line {}",
            list(quoted)
        )),
    })
}

fn interpret(found: Vec<Property>) -> Result<AccessOptions> {
    let found = found.into_iter();
    let mut properties = Properties(found.map(|it| (it.key, (it.line, it.value))).collect());
    let bootstrap = properties.take("bootstrap.servers");
    let mut layer = AccessOptions { bootstrap, ..AccessOptions::default() };
    let protocol = properties.take("security.protocol");
    let (has_sasl, has_tls) = match protocol.map(|it| it.to_uppercase()).as_deref() {
        Some("PLAINTEXT") => (false, false),
        Some("SSL") => (false, true),
        Some("SASL_PLAINTEXT") => (true, false),
        Some("SASL_SSL") => (true, true),
        Some(_) => {
            let message = "security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
            return Err(Failure::invalid(message));
        }
        None => {
            properties.refuse(&["ssl.", "sasl."], "has no effect without security.protocol")?;
            (false, false)
        }
    };
    if has_tls {
        properties.tls(&mut layer)?;
    }
    if has_sasl {
        properties.sasl(&mut layer)?;
    }
    properties.refuse(&["security."], "is not supported")?;
    Ok(layer)
}

impl Properties {
    /// As in Kafka, blanks around a value are dropped.
    fn take(&mut self, key: &str) -> Option<String> {
        let (_, value) = self.0.remove(key)?;
        Some(value.trim().to_owned()).filter(|it| !it.is_empty())
    }

    /// Fails if a key with one of these `prefixes` is still unread. Ignoring it could weaken
    /// security.
    fn refuse(&self, prefixes: &[&str], fault: &str) -> Result {
        let is_left = |(key, _): &(&String, _)| prefixes.iter().any(|it| key.starts_with(it));
        match self.0.iter().find(is_left) {
            Some((key, (line, _))) => Err(Failure::invalid(format!("line {line}: {key} {fault}"))),
            None => Ok(()),
        }
    }

    /// The store that the first present key of `files` names, or else the text of the key `inline`.
    fn store(&mut self, files: &[&str], inline: &'static str) -> Option<Store> {
        let paths = Vec::from_iter(files.iter().filter_map(|key| self.take(key)));
        let text = self.take(inline).map(Secret::new);
        let file = paths.first().map(|path| Store::File(path.into()));
        file.or(text.map(|text| Store::Inline(inline, text)))
    }

    fn tls(&mut self, layer: &mut AccessOptions) -> Result {
        for key in ["ssl.truststore.type", "ssl.keystore.type"] {
            let is_known = |kind: String| ["PEM", "PKCS12", "JKS"].contains(&&*kind.to_uppercase());
            if !self.take(key).is_none_or(is_known) {
                let hint = "`keytool -importkeystore -deststoretype PKCS12` converts any other";
                let failure = Failure::invalid(format!("{key} must be PEM, PKCS12 or JKS"));
                return Err(failure.hint(hint));
            }
        }
        let mut password = |key| self.take(key).map(|it| Password::Given(Secret::new(it)));
        layer.trusted_password = password("ssl.truststore.password");
        layer.store_password = password("ssl.keystore.password");
        layer.key_password = password("ssl.key.password");
        let check = self.0.remove("ssl.endpoint.identification.algorithm");
        if check.is_some_and(|(_, value)| !value.trim().eq_ignore_ascii_case("https")) {
            print_notice(
                "warning: host names are checked, whatever ssl.endpoint.identification.algorithm says",
            );
        }
        // These keys can be ignored: the client uses only TLS 1.2 and 1.3. Only a demand for 1.3
        // alone could not be met.
        for key in ["ssl.protocol", "ssl.keymanager.algorithm", "ssl.trustmanager.algorithm"] {
            self.take(key);
        }
        if self.take("ssl.enabled.protocols").is_some_and(|it| !it.contains("TLSv1.2")) {
            return Err(Failure::invalid("ssl.enabled.protocols can't rule out TLSv1.2"));
        }
        layer.tls = Some(true);
        let files = ["ssl.truststore.location", "ssl.ca.location"];
        layer.trusted = self.store(&files, "ssl.truststore.certificates");
        let files = ["ssl.keystore.location", "ssl.certificate.location"];
        layer.certificate = self.store(&files, "ssl.keystore.certificate.chain");
        layer.key = self.store(&["ssl.key.location"], "ssl.keystore.key");
        self.refuse(&["ssl."], "is not supported")
    }

    fn sasl(&mut self, layer: &mut AccessOptions) -> Result {
        let mechanism = self.take("sasl.mechanism").or(self.take("sasl.mechanisms"));
        layer.mechanism = mechanism.map(|it| it.parse()).transpose()?;
        let (mut user, mut password) = (self.take("sasl.username"), self.take("sasl.password"));
        if let Some(config) = self.take("sasl.jaas.config") {
            let mut options = jaas_options(&config).ok_or_else(|| {
                Failure::invalid(
                    "sasl.jaas.config is not a PlainLoginModule or a ScramLoginModule, followed by \
                     required username=\"...\" password=\"...\";",
                )
            })?;
            (user, password) = (options.remove("username"), options.remove("password"));
            if !options.is_empty() {
                let message = "sasl.jaas.config may have no option but username and password";
                return Err(Failure::invalid(message));
            }
        }
        (layer.needs_login, layer.user) = (true, user);
        layer.password = password.map(|it| Password::Given(Secret::new(it)));
        self.refuse(&["sasl."], "is not supported")
    }
}

/// The options in `MODULE FLAG NAME=VALUE...;`.
fn jaas_options(config: &str) -> Option<BTreeMap<&str, String>> {
    let (module, rest) = config.split_once(char::is_whitespace)?;
    let (_, class) = module.rsplit_once('.')?;
    let rest = ["PlainLoginModule", "ScramLoginModule"].contains(&class).then_some(rest)?;
    let rest = rest.strip_suffix(';')?.trim();
    let mut rest = rest.trim_start_matches(char::is_alphabetic).trim_start();
    let mut options = BTreeMap::new();
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let (value, after) = jaas_value(after.trim_start())?;
        options.insert(name.trim_end(), value);
        rest = after.trim_start();
    }
    Some(options)
}

/// A word or a quoted string, as Java's `StreamTokenizer` reads it, and what follows.
fn jaas_value(text: &str) -> Option<(String, &str)> {
    let Some(quote) = text.chars().next().filter(|it| ['"', '\''].contains(it)) else {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        return Some((word.into(), rest));
    };
    let (mut value, mut chars) = (String::new(), text[1..].chars());
    loop {
        value.push(match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        if let Some(digit) = chars.clone().next().and_then(|it| it.to_digit(8)) {
                            code = code * 8 + digit;
                            chars.next();
                        }
                    }
                    char::from_u32(code)?
                }
                other => other,
            },
            c => c,
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

    #[test]
    fn a_jaas_value_may_be_quoted_either_way_or_not_at_all() {
        for (written, meant) in
            [(r#""a b;=\"\\'""#, r#"a b;="\'"#), (r#"'a"\t\101\q'"#, "a\"\tAq"), ("a-b", "a-b")]
        {
            let config = format!("{MODULE}  password = {written} username=\"u\" ;");
            let expected = [("password", meant.into()), ("username", "u".into())];
            assert_eq!(jaas_options(&config), Some(expected.into()));
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_without_its_value() {
        let jaas = format!("sasl.jaas.config={MODULE} username=\"u\"");
        for (lines, fault) in [
            ("security.protocol=\nsasl.password=hunter2", "without security.protocol"),
            ("security.protocol=hunter2", "must be PLAINTEXT"),
            ("sasl.mechanism=hunter2", "must be PLAIN,"),
            ("ssl.cipher.suites=hunter2", "line 2: ssl.cipher.suites is not"),
            ("sasl.login.class=hunter2", "sasl.login.class is not"),
            ("ssl.enabled.protocols=TLSv1.3", "rule out"),
            ("ssl.keystore.type=BCFKS", "keytool"),
            ("ssl.truststore.type=PEM.", "type must be PEM"),
            ("sasl.mechanism=\"hunter2\"", "quotes are part of a value"),
            (&format!("{jaas} password=\"hunter2;"), "is not a Plain"),
            (&format!("{jaas} hunter2=true;"), "no option but"),
            ("sasl.jaas.config=a.Krb5LoginModule required a=hunter2;", "is not a Plain"),
        ] {
            let file = format!("security.protocol=SASL_SSL\n{lines}");
            let said = layer(file.as_bytes()).unwrap_err().to_string();
            assert!(said.contains(fault) && !said.contains("hunter2"), "{said}");
        }
    }

    proptest! {
        #[test]
        fn any_password_can_be_quoted(password in ".*", noise in "[a= ;\"'\\\\07é]{0,12}") {
            let quoted = password.replace('\\', "\\\\").replace('"', "\\\"");
            let config = format!("{MODULE} password=\"{quoted}\";");
            prop_assert_eq!(&jaas_options(&config).unwrap()["password"], &password);
            jaas_options(&format!("{MODULE} {noise};"));
        }
    }
}
