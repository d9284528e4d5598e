//! Which lines a screen of some size shows.

use clap::ValueEnum;
use skidway_text::Printable;

use super::sample::Sample;
use super::sections::{self, Section};
use crate::table::{BOLD, PLAIN, RED, columns};

const REVERSE: &str = "\x1b[7m";

/// With more brokers than this, the overview may have no room for all, and has the worst first.
const FEW_BROKERS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum View {
    All,
    Brokers,
    Shards,
    Topics,
    Clients,
    Groups,
}

impl View {
    pub(super) const ORDER: [Self; 6] =
        [Self::All, Self::Brokers, Self::Shards, Self::Topics, Self::Clients, Self::Groups];

    /// On a screen, the overview has a bar for each shard instead of their table.
    pub(super) fn sections(self, sample: &Sample, is_live: bool) -> Vec<Section> {
        match self {
            Self::All => {
                let worst_first = is_live && sample.brokers.rows.len() > FEW_BROKERS;
                let mut all = vec![sections::brokers(sample, worst_first)];
                all.extend((!is_live).then(|| sections::shards(sample)));
                let others = [sections::topics, sections::clients, sections::groups];
                all.extend(others.map(|section| section(sample)));
                all
            }
            Self::Brokers => vec![sections::brokers(sample, false)],
            Self::Shards => vec![sections::shards(sample)],
            Self::Topics => vec![sections::topics(sample)],
            Self::Clients => vec![sections::clients(sample)],
            Self::Groups => vec![sections::groups(sample)],
        }
    }
}

/// What the keys have chosen.
pub(super) struct Page {
    pub(super) view: View,
    /// The first row that is shown, in a view of one table.
    pub(super) scroll: usize,
    pub(super) is_paused: bool,
    pub(super) has_colour: bool,
}

impl Page {
    /// At most `height` lines, none longer than `width`. Their only escapes are styles.
    pub(super) fn lines(&mut self, sample: &Sample, width: usize, height: usize) -> Vec<String> {
        let mut sections = self.view.sections(sample, true);
        // One broker that is down would take a line from every section.
        let (first, others) = sections.split_first_mut().expect("every view has a section");
        for section in others.iter_mut().filter(|it| !it.table.is_empty()) {
            if section.unanswered == first.unanswered {
                section.problems.clear();
            }
        }
        // Each has a blank line and a heading.
        let fixed = 2 + sections.iter().map(|it| 2 + it.problems.len()).sum::<usize>();
        let wants = sections.iter().map(|it| it.table.len() + usize::from(it.omitted > 0));
        let shares = share(height.saturating_sub(fixed), wants.collect());
        let paused = if self.is_paused { "PAUSED  " } else { "" };
        let mut lines = vec![self.styled(BOLD, &format!("{paused}{}", sections::summary(sample)))];
        for (section, room) in sections.into_iter().zip(shares) {
            lines.push(String::new());
            self.add_section(&mut lines, section, width, room);
        }
        lines.resize(height.saturating_sub(1), String::new());
        lines.push(self.menu());
        lines.truncate(height);
        lines.iter().map(|line| clip(line, width)).collect()
    }

    fn add_section(
        &mut self,
        lines: &mut Vec<String>,
        section: Section,
        width: usize,
        room: usize,
    ) {
        let Section { mut table, omitted, problems, .. } = section;
        let total = table.len();
        // The last line says how many more there are, unless it is the only one.
        let has_note = total > room || omitted > 0;
        let shown = total.min(room - usize::from(has_note && room > 1));
        self.scroll = if self.view == View::All { 0 } else { self.scroll.min(total - shown) };
        table.keep_rows(self.scroll..self.scroll + shown);
        table.fit(width);
        lines.extend(table.render(self.has_colour).lines().map(String::from));
        if has_note && room > shown {
            let (first, last) = (self.scroll + 1, self.scroll + shown);
            let more = if omitted > 0 { " or more" } else { "" };
            lines.push(format!("({first} to {last} of {}{more})", total as u64 + omitted));
        }
        lines.extend(problems.iter().map(|problem| self.styled(RED, problem)));
    }

    fn menu(&self) -> String {
        let entry = |(index, view): (usize, &View)| {
            let name = format!("{} {view:?}", index + 1);
            match (*view == self.view, self.has_colour) {
                (true, true) => self.styled(REVERSE, &format!(" {name} ")),
                (true, false) => format!("[{name}]"),
                (false, _) => format!(" {name} "),
            }
        };
        String::from_iter(View::ORDER.iter().enumerate().map(entry)) + " p Pause  q Quit"
    }

    fn styled(&self, style: &str, text: &str) -> String {
        let text = Printable(text.as_bytes());
        if self.has_colour { format!("{style}{text}{PLAIN}") } else { text.to_string() }
    }
}

/// Deals out `room` evenly, but to none more than it wants.
fn share(mut room: usize, wants: Vec<usize>) -> Vec<usize> {
    let mut shares = vec![0; wants.len()];
    while room > 0 && shares != wants {
        for (share, &want) in shares.iter_mut().zip(&wants) {
            if *share < want && room > 0 {
                (*share, room) = (*share + 1, room - 1);
            }
        }
    }
    shares
}

/// Drops the characters past `width`, and keeps the styles.
fn clip(line: &str, width: usize) -> String {
    let (mut shown, mut in_style) = (0, false);
    let keep = |&c: &char| {
        if in_style || c == '\x1b' {
            in_style = c != 'm';
            return true;
        }
        shown += columns(c);
        shown <= width
    };
    line.chars().filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skidway_report::clients::ClientReport;
    use skidway_text::needs_escape;

    use super::super::sample::{BrokerRow, Load, ShardRow, Traffic};
    use super::*;
    use crate::broker_reports::Unanswered;
    use crate::clients::merge::ClusterClient;

    /// 30 brokers of 64 shards, and a client and an error with this text.
    fn large_cluster(text: &str) -> Sample {
        let rate = Some(123e6);
        let load = || Load {
            connections: 12_345,
            partitions: 10_000,
            leaders: 3333,
            under_replicated_partitions: 0,
            log_bytes: 1 << 40,
            request_rate: Some(123e3),
            traffic: Traffic { records_in_rate: rate, bytes_in_rate: rate, bytes_out_rate: rate },
        };
        let mut sample = Sample::default();
        for id in 1..=30 {
            let mut cpu_percents = vec![5; 64];
            cpu_percents[63] = if id == 17 { 100 } else { 5 };
            for (shard, &cpu_percent) in cpu_percents.iter().enumerate() {
                sample.shards.rows.push(ShardRow { broker: id, shard, cpu_percent, load: load() });
            }
            let (release, disks) = Default::default();
            sample.brokers.rows.push(BrokerRow { id, release, cpu_percents, load: load(), disks });
        }
        let client = ClientReport { client_id: text.into(), user: text.into(), ..<_>::default() };
        sample.clients.rows.push(ClusterClient { client, brokers: vec![1] });
        sample.groups.unanswered.push(Unanswered { broker: 2, error: text.into() });
        sample
    }

    fn page(view: View, scroll: usize) -> Page {
        Page { view, scroll, is_paused: false, has_colour: false }
    }

    #[test]
    fn a_small_screen_shows_the_one_busy_shard_of_a_large_cluster_and_every_section() {
        let lines = page(View::All, 0).lines(&large_cluster(&"x".repeat(200)), 80, 24);
        assert!(lines[3].trim_start().starts_with("17 ") && lines[3].contains("█▁"), "{lines:#?}");
        for part in ["of 30)", "TOPIC", "HELD", "no groups from broker 2", "q Quit"] {
            assert!(lines.iter().any(|line| line.contains(part)), "{part}: {lines:#?}");
        }
    }

    #[test]
    fn scrolling_stops_at_the_last_row() {
        let lines = page(View::Shards, usize::MAX).lines(&large_cluster(""), 80, 24);
        assert_eq!(lines[22], "(1902 to 1920 of 1920)");
        assert_eq!(Vec::from_iter(lines[21].split_whitespace().take(2)), ["30", "63"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn no_text_leaves_the_screen_or_controls_the_terminal(
            text in "[\x1b\n\r\u{9b}\u{202e}\\[2Jmé日]{0,40}",
            view in prop::sample::select(&View::ORDER),
            (scroll, width, height) in (0..3000usize, 0..130usize, 0..50usize),
        ) {
            let lines = page(view, scroll).lines(&large_cluster(&text), width, height);
            prop_assert_eq!(lines.len(), height);
            for line in lines {
                prop_assert!(line.chars().map(columns).sum::<usize>() <= width && !line.contains(needs_escape));
            }
        }
    }
}
