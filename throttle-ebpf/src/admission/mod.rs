//! The TC programs that time and admit requests.
