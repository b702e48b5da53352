//! The layer that `throttle run` takes from its command line.

#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Flags {
    /// Attach to this interface; may be repeated
    #[arg(long = "interface", short, value_name = "NAME", value_delimiter = ',')]
    pub interfaces: Vec<String>,
    /// Protect a service, such as 8080/http or 10.0.0.1:5432/tcp; may be repeated
    #[arg(long, value_name = "[ADDRESS:]PORT[/PROTOCOL]", value_delimiter = ',')]
    pub protect: Vec<String>,
    /// Count every verdict, but pass everything
    #[arg(long)]
    pub dry_run: bool,
}
