//! The texts that are written from the code, so that they cannot drift from it.

mod commands;
pub mod settings;

/// `docs/reference.md`
pub fn reference(mut program: clap::Command) -> String {
    program.build();
    format!(
        "# Reference\n\n\
         This page is written from the code: `cargo run -- generate reference > docs/reference.md`.\n\n\
         ## Settings\n\n\
         `--config FILE` reads TOML, and a flag wins over the file. Times are in seconds. A name with a dot belongs in \
         a\nsection: `quotas.pool` is `pool` under `[quotas]`.\n\n\
         {}\n## The file of apply and export\n\n\
         [Command line](command-line.md#the-file) and [HTTP and HTTPS](http.md) explain these. A listener's timeouts are \
         in\nmilliseconds, and all other times in seconds. A setting with no default is off, or is chosen by the service.\n\
         {}\n## Commands\n{}",
        settings::table(&program),
        super::manifest::reference(),
        commands::sections(&program)
    )
}

fn row(cells: &[&str]) -> String {
    let cells: Vec<String> = cells.iter().map(|cell| cell.replace('|', "\\|").replace('\n', " ")).collect();
    format!("| {} |\n", cells.join(" | "))
}
