//! Function names as perf shows them: demangled, without parameters or hashes.

use std::borrow::Cow;

pub fn demangle(name: &str) -> Cow<'_, str> {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}").into();
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol
        .and_then(|symbol| symbol.demangle_with_options(&options).ok())
        .map_or(name.into(), Cow::Owned)
}
