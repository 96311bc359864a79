//! Requests that create and change members.

use std::net::IpAddr;

use serde_json::Value;

use super::*;
use crate::model::*;

request! {
    /// All of a pool's members at once.
    pub struct SetMembers {
        members: List<NewMember>,
        unknown: Unknown,
    }

    pub struct NewMember {
        ownership: Ownership,
        id: NewId<Member>,
        address: Required<SpelledAddress>,
        protocol_port: Required<PortNumber>,
        subnet_id: Optional<SubnetId>,
        request_sriov: Unsupported<FalseOrNull>,
        changes: MemberChanges,
    }

    pub struct MemberChanges {
        common: CommonFieldsWithoutDescription,
        weight: Optional<Weight>,
        backup: Optional<bool>,
        monitor_address: Optional<SpelledAddress>,
        monitor_port: Optional<PortNumber>,
        unknown: Unknown,
    }
}

/// IPv6 addresses have many spellings, and clients expect theirs back.
#[derive(Clone, Debug)]
pub struct SpelledAddress {
    pub ip: IpAddr,
    pub text: String,
}

impl FromField for SpelledAddress {
    fn from_field(value: Value) -> Result<Self, String> {
        let text = String::from_field(value.clone())?;
        Ok(Self { ip: IpAddr::from_field(value)?, text })
    }
}

impl Schema for SpelledAddress {
    fn schema() -> Value {
        IpAddr::schema()
    }
}

impl NewMember {
    pub fn server(&self, dialect: Dialect) -> Result<Server, Refusal> {
        let address = MemberAddress::new(self.address.required_ref()?.ip, dialect);
        Ok(Server::new(address.map_err(|rule| self.address.invalid(rule))?, self.protocol_port.required()?))
    }

    /// What tells an entry of a batch from the others, if it has both.
    pub fn address_and_port(&self) -> Result<Option<(MemberAddress, PortNumber)>, Refusal> {
        let given = self.address.get_ref().map_err(|_| self.address.invalid(NOT_AN_ADDRESS))?;
        let address = given.map(|address| MemberAddress::new(address.ip, Dialect::Octavia)).transpose();
        Ok(address.map_err(|rule| self.address.invalid(rule))?.zip(self.protocol_port.get()?))
    }

    pub fn refuse_sriov(&self) -> Result<(), Refusal> {
        self.request_sriov.refuse("a namespace's port is a veth")
    }

    /// For an entry of a batch whose member is there already. As in Octavia, the settings that it leaves out are
    /// reset, while the name and the tags are kept.
    pub fn as_replacement(&self) -> MemberChanges {
        let mut changes = self.changes.clone();
        changes.common.admin_state_up.set_null_if_absent();
        changes.weight.set_null_if_absent();
        changes.backup.set_null_if_absent();
        changes.monitor_address.set_null_if_absent();
        changes.monitor_port.set_null_if_absent();
        changes
    }
}

impl MemberChanges {
    pub fn apply_to(&self, member: &mut Member) -> Result<(), Refusal> {
        let Self { common, weight, backup, monitor_address, monitor_port, unknown: _ } = self;
        common.apply_to(&mut member.common)?;
        weight.apply(&mut member.server.weight)?;
        backup.apply(&mut member.server.backup)?;
        if monitor_address.is_present() {
            let given = monitor_address.get_ref()?;
            let address = given.map(|address| MemberAddress::new(address.ip, Dialect::Octavia)).transpose();
            member.server.monitor_address = address.map_err(|rule| monitor_address.invalid(rule))?;
            member.monitor_address_text = given.map(|address| address.text.as_str().into());
        }
        monitor_port.apply_optional(&mut member.server.monitor_port)
    }
}
