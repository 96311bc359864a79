//! Requests that create and change health monitors.

use super::*;
use crate::model::*;

request! {
    pub struct CreateMonitor {
        pool_id: Required<PoolId>,
        monitor: NewMonitor,
    }

    pub struct NewMonitor {
        ownership: Ownership,
        id: NewId<Monitor>,
        kind("type"): Required<CheckKind>,
        delay: Required<Seconds>,
        timeout: Required<Seconds>,
        max_retries: Required<Retries>,
        changes: MonitorChanges,
    }

    pub struct MonitorChanges {
        common: CommonFieldsWithoutDescription,
        delay: NotNull<Seconds>,
        timeout: NotNull<Seconds>,
        max_retries: NotNull<Retries>,
        max_retries_down: Optional<Retries>,
        http: HttpCheckFields,
        unknown: Unknown,
    }

    pub struct HttpCheckFields {
        http_method: Optional<HttpMethod>,
        url_path: Optional<UrlPath>,
        expected_codes: Optional<ExpectedCodes>,
        http_version: Optional<HttpVersion>,
        domain_name: Optional<HostName>,
    }
}

impl NewMonitor {
    /// With the defaults for all that `changes` may set.
    pub fn check(&self) -> Result<Check, Refusal> {
        let kind = self.kind.required()?;
        Ok(Check {
            kind,
            delay: self.delay.required()?,
            timeout: self.timeout.required()?,
            max_retries: self.max_retries.required()?,
            max_retries_down: Retries::default(),
            http: matches!(kind, CheckKind::Http | CheckKind::Https).then(HttpCheck::default),
        })
    }
}

impl MonitorChanges {
    pub fn apply_to(&self, monitor: &mut Monitor) -> Result<(), Refusal> {
        let Self { common, delay, timeout, max_retries, max_retries_down, http, unknown } = self;
        common.apply_to(&mut monitor.common)?;
        let check = &mut monitor.check;
        delay.apply_required(&mut check.delay)?;
        timeout.apply_required(&mut check.timeout)?;
        max_retries.apply_required(&mut check.max_retries)?;
        max_retries_down.apply(&mut check.max_retries_down)?;

        // It takes that long to learn that nothing answers on an address.
        if check.kind == CheckKind::UdpConnect && u32::from(check.delay) < 3 {
            return Err(delay.invalid("must be at least 3 for a monitor of type UDP-CONNECT"));
        }
        match &mut check.http {
            Some(http_check) => http.apply_to(http_check)?,
            None => http.refuse()?,
        }
        unknown.refuse()
    }
}

impl HttpCheckFields {
    fn apply_to(&self, http: &mut HttpCheck) -> Result<(), Refusal> {
        let Self { http_method, url_path, expected_codes, http_version, domain_name } = self;
        http_method.apply(&mut http.method)?;
        url_path.apply(&mut http.path)?;
        expected_codes.apply(&mut http.expected_codes)?;
        http_version.apply_optional(&mut http.version)?;
        domain_name.apply_optional(&mut http.domain_name)?;
        if http.domain_name.is_some() && http.version != Some(HttpVersion::V1_1) {
            return Err(domain_name.invalid("needs 'http_version' 1.1"));
        }
        Ok(())
    }

    fn refuse(&self) -> Result<(), Refusal> {
        const RULE: &str = "needs a monitor of type HTTP or HTTPS";
        let Self { http_method, url_path, expected_codes, http_version, domain_name } = self;
        http_method.refuse_unless_null(RULE)?;
        url_path.refuse_unless_null(RULE)?;
        expected_codes.refuse_unless_null(RULE)?;
        http_version.refuse_unless_null(RULE)?;
        domain_name.refuse_unless_null(RULE)
    }
}
