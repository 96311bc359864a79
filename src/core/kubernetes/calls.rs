//! The calls that are made for a load balancer, and their answers.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use super::addresses::{Subnet, Vip};
use super::objects::IpFamily;
use super::wanted::Wanted;
use crate::model::{LoadBalancerId, ProvisioningStatus, SubnetId};
use crate::plugin::ServingStatus;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Looks for a load balancer with these tags.
    Find(Vec<String>),
    Show(LoadBalancerId),
    /// All calls with one idempotency key make one load balancer at most, whichever replica sends them.
    Create {
        wanted: Arc<Wanted>,
        vips: Vec<Vip>,
        key: String,
    },
    /// A dry run of a create.
    TryCreate {
        wanted: Arc<Wanted>,
        vips: Vec<Vip>,
    },
    Update(LoadBalancerId, Arc<Wanted>),
    Delete(LoadBalancerId),
    /// Asks the API server itself whether the owner exists, since a watch may be behind.
    CheckOwner,
}

impl Call {
    /// Whether it asks for the same as an earlier one, whatever its idempotency key.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Create { wanted, vips, .. }, Self::Create { wanted: old, vips: old_vips, .. }) => {
                wanted == old && vips == old_vips
            }
            _ => self == earlier,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    Found(LoadBalancerView),
    Absent,
    /// For a dry run or a deletion.
    Done,
    OwnerExists,
    OwnerIsGone,
    /// The key has made a load balancer before, which may have gone since.
    KeyUsed,
    /// Somebody else changed the load balancer between the reading and the writing.
    Changed,
    Refused(String),
    /// The call may have had its effect, or still have it.
    Failed(String),
}

// The API's refusals have no codes, so three are told by their words. A test holds these to the real ones.

impl Answer {
    /// For the refusal of a create. The key was for another request, or its load balancer has been deleted since.
    pub fn says_key_is_used(refusal: &str) -> bool {
        refusal.contains("'Idempotency-Key' has been used")
            || refusal.starts_with("The load balancer ") && refusal.contains("was not found")
    }
}

/// That of a create, if the refusal names the address or its field.
pub fn refused_address(vips: &[Vip], refusal: &str) -> Option<IpAddr> {
    vips.iter().zip(["'vip_address' must", ".ip_address' must"]).find_map(|(vip, field)| {
        vip.address.filter(|address| refusal.contains(&format!("address {address} ")) || refusal.contains(field))
    })
}

/// An orphan is a load balancer that a restored lbaasd has forgotten, and may well be this owner's own.
pub fn is_held_by_an_orphan(refusal: &str) -> bool {
    refusal.contains("by an orphan")
}

/// All that the project can use, and the cluster's own load balancers, the oldest first.
#[derive(Clone, Debug)]
pub struct Listing {
    pub subnets: Vec<Subnet>,
    pub load_balancers: Vec<LoadBalancerView>,
}

/// A load balancer as the API shows it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LoadBalancerView {
    pub id: LoadBalancerId,
    pub tags: Vec<String>,
    /// An older lbaasd does not always show it.
    pub generation: Option<u64>,
    vip_address: IpAddr,
    vip_subnet_id: SubnetId,
    additional_vips: Vec<AdditionalVip>,
    pub provisioning_status: ProvisioningStatus,
    pub status_reason: Option<String>,
    pub serving_status: ServingStatus,
    pub serving_status_reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct AdditionalVip {
    ip_address: IpAddr,
}

impl LoadBalancerView {
    /// Those that a list or a create has to show.
    pub const FIELDS: [&str; 10] = [
        "id",
        "tags",
        "generation",
        "vip_address",
        "vip_subnet_id",
        "additional_vips",
        "provisioning_status",
        "status_reason",
        "serving_status",
        "serving_status_reason",
    ];

    pub(super) fn subnet(&self) -> SubnetId {
        self.vip_subnet_id
    }

    pub fn addresses(&self) -> Vec<IpAddr> {
        [self.vip_address].into_iter().chain(self.additional_vips.iter().map(|vip| vip.ip_address)).collect()
    }

    pub(super) fn families(&self) -> Vec<IpFamily> {
        self.addresses().into_iter().map(IpFamily::of).collect()
    }

    pub(super) fn has_exactly(&self, vips: &[Vip]) -> bool {
        let addresses = self.addresses();
        vips.len() == addresses.len() && vips.iter().all(|vip| vip.address.is_some_and(|it| addresses.contains(&it)))
    }

    pub(super) fn is_pending(&self) -> bool {
        match self.provisioning_status {
            ProvisioningStatus::Active => self.serving_status == ServingStatus::Pending,
            ProvisioningStatus::Error => false,
            _ => true,
        }
    }

    /// Whether the two differ in more than the words of their reasons, which may hold figures that change all the time.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.generation, it.provisioning_status, it.status_reason.is_some(), it.serving_status);
        facts(self) != facts(other)
    }
}
