//! What may be shown of the shape of a path. Clients write paths, and put tokens, keys and
//! people's names in them, so a segment is `*` unless there is reason to take it for a route's.

mod words;

/// Of a request that is no more than a method and a shape.
pub struct Shape<'a> {
    pub method: &'a str,
    /// Such as `/items/*`.
    pub path: &'a str,
    /// Whether it is asked for by more addresses than one person has.
    pub has_many_clients: bool,
}

/// What follows one of these names a person or grants access, however many ask for it.
const BEFORE_PRIVATE: &str = "account activate activation author by channel code confirm contact \
    customer email employee hook id invitation invite key link member name org organization owner \
    password patient people person player profile repo reset room secret session share student \
    team tenant token u unsubscribe user username verify webhook workspace";

const EXTENSIONS: &str = "asp aspx atom cgi css csv gif gz htm html ico ics jpeg jpg js json jsp \
    map pdf php png rss svg ts txt wasm webp woff woff2 xml yaml zip";

/// Longer runs of words are titles and passphrases.
const MAX_WORDS: usize = 3;

impl Shape<'_> {
    /// Such as `GET /users/*/orders`.
    pub fn name(&self) -> String {
        if self.method == "POST" && is_rpc(self.path) {
            return format!("POST {}", self.path);
        }
        let (mut name, mut previous) = (format!("{} ", self.method), None);
        for segment in self.path.split('/').skip(1) {
            // One client's `/chat/alice` looks just like its `/api/ledger`.
            let may_be_rare =
                previous.is_none_or(|it| self.has_many_clients && !is_before_private(it));
            let (stem, extension) = split_extension(segment);
            name.push('/');
            name.push_str(if is_plain(stem, may_be_rare) {
                stem
            } else {
                "*"
            });
            name.push_str(extension);
            previous = Some(segment);
        }
        name
    }
}

fn is_before_private(segment: &str) -> bool {
    words::split(segment).any(|word| {
        let word = word.to_ascii_lowercase();
        words::singulars(&word).any(|it| BEFORE_PRIVATE.split(' ').any(|listed| listed == it))
    })
}

fn split_extension(segment: &str) -> (&str, &str) {
    let is_known = |&dot: &usize| EXTENSIONS.split(' ').any(|it| it == &segment[dot + 1..]);
    segment.split_at(segment.rfind('.').filter(is_known).unwrap_or(segment.len()))
}

/// Words that are not common count only in lower case, and not as `first.last`.
fn is_plain(stem: &str, may_be_rare: bool) -> bool {
    let may_be_rare = may_be_rare && !stem.contains(|it: char| it == '.' || it.is_uppercase());
    let is_word = |word| words::is_common(word) || (may_be_rare && words::is_pronounceable(word));
    ["**", "*.*"].contains(&stem)
        || (words::split(stem).count() <= MAX_WORDS && words::split(stem).all(is_word))
}

/// `/package.Service/Method`, as gRPC, Connect and Twirp write it.
fn is_rpc(path: &str) -> bool {
    let path = path.strip_prefix("/twirp").unwrap_or(path);
    let Some((service, method)) = path.strip_prefix('/').and_then(|it| it.split_once('/')) else {
        return false;
    };
    let is_capitalised = |text: &str| text.starts_with(|it: char| it.is_ascii_uppercase());
    let is_service = match service.rsplit_once('.') {
        Some((package, service)) => {
            let is_in_package = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '_' | '.');
            package.chars().all(is_in_package) && is_capitalised(service) && is_identifier(service)
        }
        None => {
            [service, method].into_iter().all(is_capitalised)
                && is_identifier(service)
                && words::is_mostly_words(service)
                && !is_before_private(service)
        }
    };
    is_service && is_identifier(method) && words::is_mostly_words(method)
}

fn is_identifier(text: &str) -> bool {
    text.chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(line: &str, has_many_clients: bool) -> String {
        let (method, path) = line.split_once(' ').unwrap();
        let shape = Shape {
            method,
            path,
            has_many_clients,
        };
        shape.name()
    }

    #[test]
    fn routes_and_rpc_methods_read_as_they_are_even_from_one_client() {
        for line in [
            "GET /",
            "GET /up",
            "GET /healthz",
            "GET /items/*",
            "GET /users/**",
            "GET /users/me/",
            "GET /forecast",
            "GET /api/v1beta1/categories/*/entries",
            "GET /.well-known/openid-configuration",
            "GET /static/app.min.js",
            "GET /Home/Index",
            "POST /wp-login.php",
            "POST /oauth2/token",
            "POST /api/getOrderStatus",
            "POST /helloworld.Greeter/SayHello",
            "POST /Greeter/SayHello",
            "POST /grpc.health.v1.Health/Check",
            "POST /etcdserverpb.KV/Range",
            "POST /google.iam.v1.IAMPolicy/GetIAMPolicy",
            "POST /twirp/shop.Haberdasher/makeHat",
        ] {
            assert_eq!(name(line, false), line);
        }
    }

    #[test]
    fn tokens_and_names_are_hidden_however_many_ask() {
        for (line, shown) in [
            ("GET /reset/kQzXwVbNmLpRtYuHgFdS7a", "GET /reset/*"),
            ("GET /users/alice/orders", "GET /users/*/orders"),
            ("GET /Users/Alice", "GET /Users/*"),
            ("POST /Users/Alice", "POST /Users/*"),
            ("GET /alice.jones/orders", "GET /*/orders"),
            ("GET /~alice", "GET /*"),
            (
                "GET /v1/key_live_hqwertyuiopasdf/charge",
                "GET /v1/*/charge",
            ),
            ("GET /feeds/xkqzvbnwpd.ics", "GET /feeds/*.ics"),
            ("GET /correct-horse-battery-staple", "GET /*"),
            ("POST /TkPzQmWxRv/BnCxZlKjHg", "POST /*/*"),
            ("POST /shop.Cart/kQzXwVbNmLpRtYuHgFdS", "POST /shop.Cart/*"),
            ("GET /\u{1b}[2J/<b>/a b/\u{fffd}", "GET /*/*/*/*"),
        ] {
            assert_eq!(name(line, true), shown);
        }
    }

    #[test]
    fn a_rare_word_past_the_first_segment_needs_many_clients() {
        assert_eq!(name("GET /chat/alice", false), "GET /chat/*");
        assert_eq!(name("GET /api/penguins", false), "GET /api/*");
        assert_eq!(name("GET /api/penguins", true), "GET /api/penguins");
    }

    #[test]
    fn random_tokens_hardly_ever_pass_for_words() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut shown =
            |start: &str, length, has_many_clients, letter: fn(&mut fastrand::Rng) -> char| {
                let lines = (0..2000).map(|_| {
                    let token: String = (0..length).map(|_| letter(&mut random)).collect();
                    format!("{start}{token}")
                });
                lines.filter(|it| name(it, has_many_clients) == *it).count()
            };
        assert_eq!(shown("GET /api/", 8, false, fastrand::Rng::lowercase), 0);
        assert_eq!(shown("GET /", 16, true, fastrand::Rng::lowercase), 0);
        assert_eq!(shown("GET /", 12, true, fastrand::Rng::alphanumeric), 0);
        assert!(shown("GET /", 10, true, fastrand::Rng::lowercase) < 40);
        assert!(shown("POST /a.B/", 20, true, fastrand::Rng::alphanumeric) < 40);
    }
}
