//! `produce` and `consume`.

use std::io::{self, BufRead, BufReader, Write};

use serde_json::{Value, json};
use skidway_test_kit::Node;

use super::{numbers, skidway};

fn all_of(node: &Node, topic: &str) -> super::Skidway {
    skidway(node, &format!("consume {topic} --from-beginning"))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn the_first_example_in_the_readme_works() {
    let node = &Node::isolated().started();
    let finished = skidway(node, "produce greetings").fed("hello\n").run();
    let said =
        "Created topic greetings with 1 partition and 1 replica.\nSent 1 record to greetings.\n";
    assert_eq!((finished.code, &*finished.stderr), (Some(0), said));
    assert_eq!(all_of(node, "greetings").text(), "hello\n");
    skidway(node, "consume greeting").fails(1, &["did you mean \"greetings\""]);
}

#[test]
fn a_file_gives_the_same_records_however_it_was_saved() {
    let node = &Node::isolated().started();
    let formats = [
        ("-K :", ["a:1", "é:2 "]),
        ("--json", [r#"{"key":"a","value":1}"#, r#"{"key":"é","value":"2 "}"#]),
    ];
    let mut files = 0;
    for (flags, [first, second]) in formats {
        let windows = format!("\u{feff}{first}\r\n\r\n{second}\r\n");
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [format!("\n{first}\n \n{second}").into(), wide, windows.into_bytes()] {
            skidway(node, &format!("produce saved input {flags}")).fed(file).text();
            files += 1;
        }
    }
    assert_eq!(all_of(node, "saved -K =").text(), "a=1\né=2 \n".repeat(files));
}

#[test]
fn any_bytes_survive_each_format_and_a_copy_between_topics() {
    let node = &Node::isolated().started();
    let bytes = Vec::from_iter((0..=255).rev().chain(*b"\r\n\n"));
    skidway(node, "produce lines --verbatim -z zstd").fed(&bytes).text();
    assert_eq!(all_of(node, "lines").bytes(), bytes);
    skidway(node, "produce raw --format raw -k cat -H type=jpeg").fed(&bytes).text();
    assert_eq!(all_of(node, "raw --format raw").bytes(), bytes);

    let odd = r#"{"key_base64":"/w==","value":null,"timestamp":5,"headers":[{"key":"h","value":null},{"key":"h","value":""}]}"#;
    assert_eq!(skidway(node, "produce raw").fed(odd).json(), json!({ "topic": "raw", "sent": 1 }));
    let original = all_of(node, "raw --json").text();
    let records = json_lines(&original);
    assert_eq!(records[0]["key"], "cat");
    assert_eq!(records[0]["headers"], json!([{ "key": "type", "value": "jpeg" }]));
    for (name, value) in json_lines(odd)[0].as_object().unwrap() {
        assert_eq!(&records[1][name], value, "{name}");
    }
    skidway(node, "produce copy --json").fed(&original).text();
    assert_eq!(all_of(node, "copy --json").text(), original.replace("\"raw\"", "\"copy\""));
    assert_eq!(all_of(node, "copy --format raw").bytes(), bytes);
}

#[test]
fn a_bad_line_stops_the_input_and_is_named_with_what_was_sent() {
    let node = &Node::isolated().started();
    skidway(node, "topic create t -c max.message.bytes=2000").text();
    let good = "{\"value\":\"a\"}\n";
    for (flags, input, fault) in [
        ("--json", format!("{good}\n{good}{{\"value\":oops}}\n{good}"), "expected value"),
        (
            "--json",
            format!("{good}\n{good}{{\"value\":1,\"partition\":7}}\n{good}"),
            "--repartition",
        ),
        ("-K :", "k:a\nk:a\n\nbare\nk:a\n".into(), "no \":\""),
        ("-k k", format!("a\n\na\n{}\na\n", "b".repeat(3000)), "max.message.bytes"),
        ("-k k", format!("a\n\na\n{}\na\n", "b".repeat(1990)), "max.message.bytes"),
    ] {
        let producing = skidway(node, &format!("produce t {flags}")).fed(input);
        producing.fails(2, &["line 4: ", fault, "2 records were sent"]);
    }
    assert_eq!(all_of(node, "t").text(), "a\n".repeat(10));
    skidway(node, "produce t nowhere.txt").fails(2, &["nowhere.txt", "No such file"]);
    skidway(node, "produce t -p 1").fails(2, &["no partition 1"]);
}

#[test]
fn a_refused_record_ends_the_command_while_its_input_is_still_open() {
    let node = &Node::isolated().started();
    skidway(node, "topic create keyed -c cleanup.policy=compact").text();
    let (input, mut keyboard) = io::pipe().unwrap();
    keyboard.write_all(b"\nkeyless\n").unwrap();
    let producing = skidway(node, "produce keyed").with(|it| it.stdin(input));
    producing.fails(2, &["line 2: ", "0 records were sent, and 1 failed"]);
}

#[test]
fn reading_starts_and_stops_where_it_is_told() {
    let node = &Node::isolated().started();
    skidway(node, "topic create t -p 2 -c retention.ms=-1").text();
    let timed = (0..10).map(|it| format!("{{\"value\":{it},\"timestamp\":{}}}\n", it * 1000));
    skidway(node, "produce t -p 1 --json").fed(String::from_iter(timed)).text();
    for (flags, expected) in [
        ("--from-beginning -n 3", 0..3),
        ("--from-beginning -n 99", 0..10),
        ("--from-beginning -p 0", 0..0),
        ("--offset 7", 7..10),
        ("--offset 70", 0..0),
        ("--last 2", 8..10),
        ("--since 1970-01-01T00:00:04Z --read-committed", 4..10),
        ("--until-end", 0..0),
    ] {
        let printed = skidway(node, &format!("consume t {flags}")).text();
        assert_eq!(printed, numbers(expected), "{flags}");
    }
    let detailed = skidway(node, "consume t --last 1 -v").text();
    assert_eq!(detailed, "1970-01-01T00:00:09.000Z t-1@9  9\n");

    let following = skidway(node, "consume t --last 1 --follow").start();
    following.await_output("9\n");
    skidway(node, "produce t -p 0").fed("later\n").text();
    following.await_output("later\n");
    let finished = following.interrupt();
    assert_eq!((finished.code, &*finished.stdout), (Some(0), &b"9\nlater\n"[..]));
}

#[test]
fn a_closed_pipe_ends_any_command_quietly() {
    let node = &Node::isolated().started();
    skidway(node, "produce t").fed(numbers(0..100_000)).text();
    let (reader, writer) = io::pipe().unwrap();
    let running = all_of(node, "t --follow").with(|it| it.stdout(writer)).start();
    assert_eq!(BufReader::new(reader).lines().next().unwrap().unwrap(), "0");
    let mut ended = vec![running.finish()];
    for command in ["topic describe t", "cluster status --json"] {
        let (_, writer) = io::pipe().unwrap();
        ended.push(skidway(node, command).with(|it| it.stdout(writer)).run());
    }
    for finished in ended {
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    }
}

#[test]
fn no_control_character_reaches_a_terminal() {
    let node = &Node::isolated().started();
    let nasty = r"\u001b]0;title\u0007\u009b\u007f\r";
    let line =
        format!(r#"{{"key":"{nasty}","value":"{nasty}","headers":{{"{nasty}":"{nasty}"}}}}"#);
    skidway(node, "produce t --json").fed(line).text();
    assert_eq!(all_of(node, "t").on_a_terminal(), b"\\x1b]0;title\\x07\\u{9b}\\x7f\\r\n");
    for command in [
        "consume t --from-beginning -K :",
        "consume t --from-beginning -v",
        "consume t --from-beginning --json",
        "consume t --from-beginning --format raw --group \x1b[2J\u{9b}",
        "group list",
        "group list --json",
        "group describe \x1b[2J\u{9b}",
        "group delete \x1b[2J\u{9b}",
    ] {
        let shown = String::from_utf8(skidway(node, command).on_a_terminal()).unwrap();
        let has_control = shown.replace('\n', "").contains(char::is_control);
        assert!(shown.contains("9b") && !has_control, "{shown:?}");
    }
}
