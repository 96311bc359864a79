//! The loops that read ports from Neutron, and have lost ones made again.

use std::convert::Infallible;

use lbaasd_core::cloud::inspection::{Inspection, NewBindings, ROUND_PAUSE, Rounds, WIRING_PAUSE};
use lbaasd_core::cloud::{CloudContext, CloudEvent, PortViews, neutron};
use lbaasd_core::model::{Claim, LoadBalancerId};
use lbaasd_core::plugin::{Action, Command};
use tokio::time::sleep;

use super::{Cloud, CloudError, tell};
use crate::io::controller::Controller;

/// A longer URL would be refused by some of the servers that Neutron runs in.
const IDS_IN_A_URL: usize = 50;

impl Cloud {
    pub(super) async fn watch_new_bindings(&self, mut controller: Controller) -> Infallible {
        let mut new = NewBindings::default();
        loop {
            let inspection = controller.snapshot().map(|it| new.next_inspection(&it.records)).unwrap_or_default();
            if inspection.claims.is_empty() {
                controller.changed().await;
            } else if self.inspect(&controller, inspection).await.is_err() {
                sleep(4 * WIRING_PAUSE).await;
            }
            sleep(WIRING_PAUSE).await;
        }
    }

    pub(super) async fn make_rounds(&self, controller: Controller) -> Infallible {
        let mut rounds = Rounds::default();
        loop {
            sleep(ROUND_PAUSE).await;
            let Some(inspection) = controller.snapshot().map(|it| rounds.next_inspection(&it.records)) else {
                continue;
            };
            let ids = Vec::from_iter(inspection.claims.iter().map(|(id, _)| *id));
            if ids.is_empty() || self.inspect(&controller, inspection).await.is_err() {
                continue;
            }
            for id in ids {
                self.replace_lost_ports(&controller, id).await;
            }
        }
    }

    async fn inspect(&self, controller: &Controller, inspection: Inspection) -> Result<(), CloudError> {
        let mut ports = PortViews::new();
        for filters in Vec::from_iter(inspection.ports.iter().map(|id| format!("id={id}"))).chunks(IDS_IN_A_URL) {
            ports.extend(self.ports_with(&filters.join("&")).await?);
        }
        Ok(tell(controller, CloudEvent::Inspected(inspection, ports)).await?)
    }

    async fn replace_lost_ports(&self, controller: &Controller, id: LoadBalancerId) {
        let Some(records) = controller.snapshot().map(|it| it.records.clone()) else { return };
        if !records.get(Claim::id_for(id)).is_some_and(Claim::has_ports_to_replace) {
            return;
        }
        let result = match neutron::vips_to_restore(&records, id) {
            Some((port, fields)) => self.update_port(port, vec![fields]).await.map_err(CloudError::from),
            None => {
                let command = Command::internal(Action::ReplaceLostPorts(id));
                let cloud_context = Some(CloudContext::default());
                self.run_with_ports(controller, Command { cloud_context, ..command }).await.map(drop)
            }
        };
        let reason = match result {
            Ok(()) => return,
            Err(CloudError::ServiceError(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        drop(tell(controller, CloudEvent::NotReplaced(id, reason)).await);
    }
}
