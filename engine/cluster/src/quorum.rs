//! The Raft quorum that keeps the metadata log.
