//! Every command and its arguments, as Markdown.

use clap::{Arg, Command};

use super::row;

pub fn sections(parent: &Command) -> String {
    let shown = parent.get_subcommands().filter(|command| command.get_name() != "help");
    shown.map(|command| if command.has_subcommands() { sections(command) } else { section(command) }).collect()
}

fn section(command: &Command) -> String {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let usage = command.clone().render_usage().to_string();
    let usage: Vec<&str> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
    let mut text = format!("\n### {name}\n\n{}.\n\n```\n{}\n```\n", about.trim_end_matches('.'), usage.join("\n"));
    let arguments = command.get_arguments().filter(|argument| argument.get_id() != "help" && !argument.is_hide_set());
    let rows: String = arguments.map(argument).collect();
    if !rows.is_empty() {
        text += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    if let Some(after) = command.get_after_long_help().or(command.get_after_help()) {
        text += &format!("\n```\n{}\n```\n", after.to_string().trim_end());
    }
    text
}

fn argument(argument: &Arg) -> String {
    let short = argument.get_short().filter(|_| argument.get_long().is_some()).map(|short| format!("`-{short}`, "));
    let mut meaning = argument.get_long_help().or(argument.get_help()).map(ToString::to_string).unwrap_or_default();
    if let Some(default) = argument.get_default_values().first().filter(|_| argument.get_action().takes_values()) {
        meaning += &format!(" [default: {}]", default.display());
    }
    row(&[&format!("{}`{argument}`", short.unwrap_or_default()), &meaning])
}
