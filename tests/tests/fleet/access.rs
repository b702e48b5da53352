//! TLS and credentials.

use etcd_client::Permission;
use throttle_tests::{
    CLIENT4, EtcdMember, FleetBed, GOLD_POLICY, Host, Lan, require, succeed, wait_until,
};

use crate::{assert_fails, assert_has};

/// Writes `NAME.pem` and `NAME.key`, and returns their paths.
fn certificate(host: &Host, name: &str, options: &str) -> [String; 2] {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
         -subj /CN={name} -out {name}.pem -keyout {name}.key {options}"
    );
    succeed(
        host.command(require("openssl", "openssl"))
            .current_dir(host.dir())
            .args(request.split_whitespace()),
    );
    ["pem", "key"].map(|kind| format!("{}/{name}.{kind}", host.dir().display()))
}

#[test]
fn hosts_and_commands_use_mutual_tls() {
    let lan = Lan::new(1);
    let (operator, host) = (&lan.client, &lan.servers[0]);
    let [ca, _] = certificate(operator, "ca", "");
    let signed = format!(
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{CLIENT4}"
    );
    let [cert, key] = certificate(operator, "both", &signed);
    let options = [
        "--cert-file",
        &cert,
        "--key-file",
        &key,
        "--trusted-ca-file",
        &ca,
        "--client-cert-auth",
    ];
    let etcd = EtcdMember::start_cluster(operator, 1, &options);
    let url = &etcd[0].url;

    let _daemon = host.start(&format!(
        "[fleet]\netcd = '{url}'\nca_file = '{ca}'\ncert_file = '{cert}'\nkey_file = '{key}'"
    ));
    wait_until("the host to connect", || {
        host.status()["fleet"]["connected"] == true
    });
    let (policy, config) = (
        operator.write("policy.toml", GOLD_POLICY),
        host.config_path(),
    );
    operator.throttle(&[
        "fleet",
        "push",
        policy.to_str().unwrap(),
        "--config",
        config.to_str().unwrap(),
    ]);
    wait_until("the policy", || host.status()["fleet"]["revision"] == 1);

    let status = |more: &[&str]| {
        operator.try_throttle(&[&["fleet", "status", "--etcd", url], more].concat())
    };
    assert_fails(
        &status(&["--cert-file", &cert, "--key-file", &key]),
        1,
        "UnknownIssuer",
    );
    assert_fails(&status(&["--ca-file", &ca]), 1, "cannot use etcd");
    assert_fails(
        &status(&["--ca-file", "missing.pem"]),
        1,
        "cannot read missing.pem",
    );
}

#[test]
fn a_user_needs_no_more_than_its_prefix_and_a_new_password_needs_no_restart() {
    let bed = FleetBed::new(1, 1);
    bed.with_client(async |mut client| {
        for name in ["root", "shop"] {
            client
                .user_add(name, format!("{name}-password"), None)
                .await
                .unwrap();
            client.role_add(name).await.unwrap();
            client.user_grant_role(name, name).await.unwrap();
        }
        client
            .role_grant_permission("shop", Permission::read_write("/shop/").with_prefix())
            .await
            .unwrap();
        client.auth_enable().await.unwrap();
    });
    let host = &bed.lan.servers[0];
    host.write("password", "outdated");
    let daemon = host.start(&format!(
        "{}prefix = '/shop'\nuser = 'shop'\npassword_file = 'password'",
        bed.table()
    ));
    bed.wait_for_host(0, "to say why", |fleet| {
        fleet["etcd_error"]
            .to_string()
            .contains("authentication failed")
    });
    assert_has(&host.throttle(&["status"]), "etcd never reached");

    let password = host.write("password", "\u{feff}shop-password\r\n");
    let login = [
        "--user",
        "shop",
        "--password-file",
        password.to_str().unwrap(),
    ];
    assert_fails(&bed.try_push(GOLD_POLICY, &login), 1, "permission denied");
    bed.push(GOLD_POLICY, &[&login[..], &["--prefix", "/shop"]].concat());
    bed.wait_for_host(0, "to join", |fleet| {
        fleet["revision"] == 1 && fleet["hosts"] == 1
    });
    assert!(!format!("{}{}", daemon.log(), host.status()).contains("shop-password"));
}
