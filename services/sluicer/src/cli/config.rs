//! The config file: a YAML map from the names of flags to their values.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, Command};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use sluicer_files::{Nearest, nearest};
use sluicer_workflow::decode_definition;

use super::{CONFIG, ONLY_A_FLAG};

/// Each flag that the file sets, with the words that would set it on the command line.
type Settings<'a> = Vec<(&'a Arg, Vec<String>)>;

pub fn read<'a>(path: &Path, command: &'a Command) -> Result<Settings<'a>> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the config file {name}"))?;
    let text = decode_definition(&name, &bytes)?;
    serde_saphyr::with_deserializer_from_str(&text, |yaml| yaml.deserialize_option(Flags(command)))
        .map_err(|error| anyhow!("in {name}: {}", error.without_snippet()))
}

/// A flag's action says how to read its value, so `007` stays the text that was written.
struct Flags<'a>(&'a Command);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
enum Repeated {
    One(String),
    Many(Vec<String>),
}

impl<'a> Flags<'a> {
    fn find(&self, key: &str) -> Result<(&'a Arg, &'a str), String> {
        let flags = self.0.get_arguments().filter_map(|flag| Some((flag, flag.get_long()?)));
        let (flags, wanted): (Vec<_>, _) =
            (flags.filter(|(_, long)| ![CONFIG, ONLY_A_FLAG].contains(long)).collect(), key.replace('_', "-"));
        if let Some(found) = flags.iter().find(|(_, long)| *long == wanted) {
            return Ok(*found);
        }
        match nearest(&wanted, flags.iter().map(|(_, long)| *long)) {
            Some(Nearest { name, is_close: true }) => Err(format!("[{key}] is not a setting; did you mean [{name}]?")),
            _ => Err(format!("[{key}] is not a setting; `sluicer serve --help` lists them")),
        }
    }
}

impl<'de, 'a> Visitor<'de> for Flags<'a> {
    type Value = Settings<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("lines such as `data: /srv/sluicer`")
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_some<D: Deserializer<'de>>(self, yaml: D) -> Result<Self::Value, D::Error> {
        yaml.deserialize_map(self)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut settings = Settings::new();
        while let Some(key) = map.next_key::<String>()? {
            let (flag, long) = self.find(&key).map_err(M::Error::custom)?;
            if settings.iter().any(|(other, _)| *other == flag) {
                return Err(M::Error::custom(format!("[{long}] is set twice")));
            }
            let with_value = |value| format!("--{long}={value}");
            let words = match flag.get_action() {
                ArgAction::Set => map.next_value::<Option<String>>()?.map(with_value).into_iter().collect(),
                ArgAction::Append => match map.next_value()? {
                    Some(Repeated::One(value)) => vec![with_value(value)],
                    Some(Repeated::Many(values)) => values.into_iter().map(with_value).collect(),
                    None => Vec::new(),
                },
                _ => Vec::from_iter((map.next_value::<Option<bool>>()? == Some(true)).then(|| format!("--{long}"))),
            };
            settings.push((flag, words));
        }
        Ok(settings)
    }
}
