//! What one build leaves for another. See docs/upgrading.md.

mod making;
mod newer;
mod older;
mod views;

use nix::sys::signal::SIGTERM;

use crate::support::*;

#[test]
fn replacing_the_binary_under_traffic_drops_nothing_and_reloads_nothing() {
    isolated(|| {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = folder.path().join("lbaasd").display().to_string();
        let install = || sh(&format!("cp {} {path}.new; mv {path}.new {path}", env!("CARGO_BIN_EXE_lbaasd")));
        install();
        PROGRAM.set(path.clone()).unwrap();
        let running = |ending: &str| sh(&format!("readlink /proc/[0-9]*/exe | grep -cxF '{path}{ending}' || true"));
        let mut site = Installation::remote("");
        let fleet = Fleet::start(&site);
        let (census, pids, load) = (site.census(), fleet.pids(), fleet.load());

        install();
        assert_eq!(running(" (deleted)"), "2");
        fleet.assert_in_hand(&site);
        assert!(site.service.stop(SIGTERM).success());
        load.let_run();
        site.launch();
        fleet.assert_in_hand(&site);
        site.stop_agent(SIGTERM);
        load.let_run();
        site.start_agent();
        fleet.assert_in_hand(&site);

        assert_eq!((running(""), fleet.pids()), ("2".into(), pids));
        site.await_census(&census);
        load.assert_none_failed();
    });
}
