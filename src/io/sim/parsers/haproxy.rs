//! What haproxy says. It faces the network, so none of that is trusted.

use lbaasd_core::dataplane;
use lbaasd_core::dataplane::haproxy::Rendered;
use lbaasd_core::model::{Id, ProcessKey};
use lbaasd_core::protocol::Measurement;

use super::stage::STAGE;
use super::{assert_printable, assert_round_trip};

const PROCESS: ProcessKey = ProcessKey(1);

pub fn statistics(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut read = Measurement::default();
    // The second reading adds to the first.
    for current in [false, true] {
        dataplane::haproxy::read_statistics(&text, PROCESS, current, &mut read);
    }
    let counted = read.listeners.readings[&PROCESS].len() + read.members.readings[&PROCESS].len();
    assert!(counted.max(read.checks.len()) <= text.lines().skip(1).count());
    for check in read.checks.values() {
        assert_printable(&check.words);
        assert!(check.words.len() < 100, "{}", check.words);
    }
    read.full_listeners = dataplane::haproxy::read_full_listeners(&text, STAGE.proxy());
    assert_round_trip(&read);
    counted > 0
}

pub fn tables() -> Vec<String> {
    let mut table =
        "# pxname,svname,qcur,scur,stot,bin,bout,ereq,status,check_status,check_code,hrsp_1xx,hrsp_5xx,econ,\n"
            .to_owned();
    table += &format!("{},FRONTEND,,1,20,300,4000,5,OPEN,,,0,2,,\n", STAGE.listener());
    for (member, health) in STAGE.members().zip(["UP 1/3,* L7OK,200", "DOWN,L7STS,503"]) {
        table += &format!("pool,{member},0,1,10,150,2000,,{health},0,1,3,\n");
    }
    vec![table]
}

/// haproxy splits the file at any white space, and lets its later columns override the configuration.
pub fn server_state(bytes: &[u8]) -> bool {
    let file = dataplane::haproxy::carry_health_over(&String::from_utf8_lossy(bytes), STAGE.proxy());
    let rows: Vec<&str> = file.strip_prefix("1\n").unwrap().lines().collect();
    assert!(rows.len() <= STAGE.members().count());
    for row in &rows {
        assert_printable(row);
        let columns: Vec<&str> = row.split_whitespace().collect();
        assert!(columns.len() == 20 && STAGE.members().any(|member| Id::parse(columns[3]) == Some(*member)), "{row}");
    }
    assert_eq!(dataplane::haproxy::carry_health_over(&file, STAGE.proxy()), file);
    !rows.is_empty()
}

pub fn states() -> Vec<String> {
    let row = |member| format!("3 pool 7 {member} 192.0.2.1 2 0 1 1 9 15 3 4 6 0 0 0 - 8000 - 0 0 - - 0\n");
    vec![format!("1\n# be_id be_name srv_id srv_name\n{}", STAGE.members().map(row).collect::<String>())]
}

/// Lines of the access log, and complaints about a configuration.
pub fn log(bytes: &[u8]) -> bool {
    static RENDERED: std::sync::LazyLock<Rendered> =
        std::sync::LazyLock::new(|| dataplane::haproxy::render(STAGE.proxy()).unwrap());
    let text = String::from_utf8_lossy(bytes);
    let lines = dataplane::haproxy::read_access_log(&text, None);
    assert!(lines.len() <= text.lines().count());
    for words in lines.iter().flat_map(|line| [&line.request, &line.ending]) {
        assert_printable(words);
    }
    assert_round_trip(&lines);
    assert_eq!(dataplane::haproxy::read_access_log("", Some(&lines)), lines);
    assert_eq!(dataplane::haproxy::read_access_log(&text, Some(&lines)).len(), (lines.len() * 2).min(200));
    assert!(!dataplane::haproxy::gist(&text).contains('\n'));
    RENDERED.blame(&text).is_some() || !lines.is_empty()
}

pub fn logs() -> Vec<String> {
    let member = STAGE.members().next().unwrap();
    vec![
        format!("1700000000000 192.0.2.9 4000 {member} 120 3 -- 200 GET /a\n1700000000001 ::1 5 <NOSRV> 0 -1 SC\n"),
        format!("[NOTICE] (7) : version\n[ALERT] (7) : parsing [haproxy.cfg:3] : no\n[ALERT] {}", STAGE.listener()),
    ]
}

/// What an agent makes of the samples.
pub fn measurement() -> Measurement {
    let access_logs = [(STAGE.listener(), dataplane::haproxy::read_access_log(&logs()[0], None))].into();
    let mut measurement = Measurement { access_logs, ..Measurement::default() };
    dataplane::haproxy::read_statistics(&tables()[0], PROCESS, true, &mut measurement);
    measurement
}
