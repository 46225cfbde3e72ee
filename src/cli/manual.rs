//! Checks that the man page matches the command line. `make schemas` regenerates it.

use clap::CommandFactory;
use clap_mangen::Man;

#[test]
fn the_man_page_is_generated_from_the_commands() {
    let mut program = super::Cli::command().disable_help_subcommand(true);
    program.build();
    let (main, mut page) = (Man::new(program.clone()), Vec::new());
    for section in [Man::render_title, Man::render_name_section, Man::render_synopsis_section] {
        section(&main, &mut page).unwrap();
    }
    for command in program.get_subcommands() {
        let (manual, mut text) = (Man::new(command.clone()), Vec::new());
        for section in [
            Man::render_synopsis_section,
            Man::render_description_section,
            Man::render_options_section,
        ] {
            section(&manual, &mut text).unwrap();
        }
        let is_kept = |line: &&str| ![".SH", ".ie", ".el"].iter().any(|it| line.starts_with(it));
        let text = String::from_utf8(text).unwrap().replace(".SH DESCRIPTION", ".PP");
        let lines: Vec<_> = text.lines().filter(is_kept).collect();
        let name = command.get_name().to_uppercase();
        page.extend(format!(".SH {name}\n{}\n", lines.join("\n")).bytes());
    }
    crate::testing::assert_generated("packaging/boxgate.1", &String::from_utf8(page).unwrap());
}
