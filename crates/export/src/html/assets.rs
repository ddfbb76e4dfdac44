//! The page's own code, from `assets/`.

const PAGE: &str = include_str!("../../assets/page.html");
const STYLE: &str = include_str!("../../assets/page.css");

macro_rules! modules {
    ($($name:literal),*) => {
        [$(include_str!(concat!("../../assets/", $name, ".js"))),*]
    };
}

/// Each imports only from those before it.
const MODULES: &[&str] = &modules![
    "data", "elements", "address", "rows", "costs", "search", "graph", "strip", "table", "tables",
    "lanes", "spans", "source", "header", "page", "main"
];

pub fn page(data: &str) -> String {
    // A page that is one file cannot import, so the modules share a scope.
    let lines = MODULES.iter().flat_map(|it| it.lines()).filter(|it| !it.starts_with("import "));
    let script: Vec<_> = lines.map(|line| line.strip_prefix("export ").unwrap_or(line)).collect();
    let page = PAGE.replace("{{style}}", STYLE).replace("{{script}}", &script.join("\n"));
    page.replace("{{data}}", data)
}
