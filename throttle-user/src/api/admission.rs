//! What services, pools and tenants report.
