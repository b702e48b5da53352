//! The sizes past which a policy is refused. The kernel's tables are laid out for them.

pub const MAX_SERVICES: usize = 256;
/// Counts the pool that each service outside a `[[pool]]` has to itself.
pub const MAX_POOLS: usize = 256;
pub const MAX_TENANTS: usize = 16_000;
/// Over all tenants: four each when the table of tenants is full.
pub const MAX_TENANT_SOURCES: usize = 65_536;
/// Keys and hosts together, over all tenants.
pub const MAX_TENANT_KEYS: usize = 65_536;
/// Over all services.
pub const MAX_ROUTES: usize = 4_096;
pub const MAX_LEVELS: usize = 8;
pub const MAX_HOOKS: usize = 64;
pub const MAX_INTERFACES: usize = 64;
pub const MAX_PORT_RULES: usize = 256;
pub const MAX_OVERRIDES: usize = 256;
/// `proxies` and `passthrough_proxies` together.
pub const MAX_PROXIES: usize = 4_096;
pub const MAX_MANAGEMENT_PORTS: usize = 16;
/// Distinct prefixes over all list files.
pub const MAX_FILE_PREFIXES: usize = 1 << 20;
/// Blocks, allows and overrides that are not in list files.
pub const MAX_INLINE_PREFIXES: usize = 65_536;

pub const MAX_ROUTE_PATH_BYTES: usize = 96;
pub const MAX_HEADER_NAME_BYTES: usize = 64;
/// A tenant's key or host.
pub const MAX_KEY_BYTES: usize = 256;
pub const MAX_NAME_BYTES: usize = 128;
/// Five hundred bytes for each of the most tenants.
pub const MAX_CONFIG_BYTES: usize = 8 << 20;
/// These five bound the parser's memory. The most tenants with every key set, the most routes and
/// the most prefixes fit within each.
pub const MAX_CONFIG_TABLES: usize = 150_000;
pub const MAX_CONFIG_ENTRIES: usize = 25_000;
pub const MAX_TABLE_KEYS: usize = 10_000;
pub const MAX_CONFIG_VALUES: usize = 800_000;
pub const MAX_CONFIG_TOKENS: usize = 3_000_000;
/// Over a hundred bytes, comment included, for each of the most prefixes.
pub const MAX_LIST_FILE_BYTES: usize = 128 << 20;
/// Any list that has no limit of its own: list files, a command's words, etcd's URLs.
pub const MAX_LIST_ITEMS: usize = 256;

/// Any limit on requests or connections, in flight or per second.
pub const MAX_CONCURRENCY: u32 = 100_000_000;
pub const MAX_QUEUE_LENGTH: u32 = 10_000;
pub const MAX_COST: u32 = 10_000;
pub const MAX_WEIGHT: u32 = 10_000;
