// The JSON under /api/, and what a view is. Only the type checker reads this file.

export type Content = Node | string | false | null | undefined | Content[];

export interface Route {
  path: string;
  parameters: URLSearchParams;
}

export interface View {
  /** The path of the section that it belongs to. */
  section: string;
  title(route: Route): string;
  /** The heading and the controls, which need no data. */
  head(route: Route): Content;
  body(route: Route, cluster: Promise<Cluster>): Promise<Content>;
  /** Whether it is drawn only once. By default it is polled. */
  isStill?(route: Route): boolean;
}

export type Column<Row> = [heading: string, style: string, cell: (row: Row) => Content];

export interface Page<Row> {
  total: number;
  page: number;
  last: number;
  first: number;
  rows: Row[];
}

/** Stands for a part of a response that the user may not see, or that no broker gave. */
export interface Missing {
  error: string;
  status: number;
}

export interface Silent {
  broker: number;
  reason: string;
}

export type Condition = "offline" | "below_min_isr" | "under_replicated" | "moving" | "healthy";

/** A rate is null until the node has two readings. */
export interface Rates {
  records_in_rate: number | null;
  bytes_in_rate: number | null;
  bytes_out_rate: number | null;
}

export interface Disk {
  path: string;
  is_online: boolean;
  size_bytes: number | null;
  available_bytes: number | null;
}

export interface Load extends Rates {
  request_rate: number | null;
  cpu_percent: number;
  connections: number;
  log_bytes: number;
}

export interface BrokerLoad extends Load {
  damaged_partitions: number;
  diverged_partitions: number;
  disk_moves: number;
  is_disk_full: boolean;
  disks: Disk[];
}

export interface Broker {
  id: number;
  state: "active" | "fenced" | "stopping";
  is_cordoned: boolean;
  listeners: Record<string, string>;
  rack: string | null;
  release: string;
  replicas: number;
  leaders: number;
  out_of_sync: number;
  load: BrokerLoad | null;
}

export interface BrokerDetails extends Broker {
  shards: (Load & { partitions: number; leaders: number })[];
  configs: Config[] | Missing;
  silent: Silent[];
}

export interface Voter {
  id: number;
  progress: { address: string; behind: number; silent_ms: number | null } | null;
}

export interface Partition {
  topic: string;
  partition: number;
  condition: Condition;
  leader: number | null;
  replicas: number[];
  isr: number[];
  adding: number[];
  removing: number[];
  log?: { shard: number; start: number; end: number; bytes: number } | null;
}

export interface Cluster {
  node: number;
  version: string;
  live: boolean;
  waiting_for: string | null;
  user: string | null;
  admission: Missing | null;
  id: string | null;
  controller: number | null;
  voters: Voter[] | Missing;
  brokers: Broker[];
  partitions: {
    topics: number;
    total: number;
    offline: number;
    below_min_isr: number;
    under_replicated: number;
    troubled: Partition[];
    moving: number;
    moves: Partition[];
  };
  silent: Silent[];
}

export interface Config {
  name: string;
  value: string | null;
  is_sensitive: boolean;
  source: string;
  doc: string;
}

export interface Topic {
  name: string;
  is_internal: boolean;
  condition: Condition;
  affected: number;
  partition_count: number;
  replication_factor: number;
  load: (Rates & { bytes: number; disk_bytes: number }) | null;
}

export interface TopicDetails extends Topic {
  id: string;
  partitions: Page<Partition>;
  groups: Group[];
  configs: Config[] | Missing;
  silent: Silent[];
}

export interface Group {
  id: string;
  kind: string;
  state: string;
  members: number;
  lag: number;
  unseen: number;
  rebalances: number;
  coordinator: number;
}

export interface Member {
  id: string;
  instance_id: string | null;
  client_id: string;
  host: string;
  partitions: number;
  lag: number;
}

export interface PartitionLag {
  topic: string;
  partition: number;
  committed: number | null;
  end: number | null;
  lag: number | null;
  behind_ms: number | null;
  member: string | null;
}

export interface GroupDetails extends Group {
  behind_ms: number | null;
  last_rebalance: { time: number; cause: string | null } | null;
  member_list: Member[] | Missing;
  partitions: Page<PartitionLag>;
  omitted_partitions: number;
  lag_history: [time: number, lag: number][];
}

export interface Client {
  client_id: string;
  user: string;
  address: string;
  software: string;
  brokers: number[];
  connections: number;
  errors: number;
  throttled_ms: number;
  request_rate: number;
  bytes_in_rate: number;
  bytes_out_rate: number;
  error_rate: number;
  throttled_ms_rate: number;
}

export interface LogEvent {
  node: number;
  time: number;
  level: string;
  is_audit: boolean;
  message: string;
  fields: [name: string, value: string][];
}

export interface Excerpt {
  size: number;
  shown: number;
  text?: string;
  hex?: string;
}

export interface LogRecord {
  partition: number;
  offset: number;
  time: number;
  kind: "data" | "aborted" | "pending" | "commit_marker" | "abort_marker" | "unreadable";
  key: Excerpt | null;
  value: Excerpt | null;
  headers: [name: Excerpt, value: Excerpt | null][];
  omitted_headers: number;
  compression: string | null;
  producer_id: number | null;
  problem: string | null;
}

export interface Records {
  records: LogRecord[];
  partition_count: number;
  logs: { partition: number; start: number; end: number }[];
  before: string;
  next: string;
  has_older: boolean;
  has_newer: boolean;
  unread: { partition: number; reason: string }[];
}

export interface Routes {
  cluster: Cluster;
  [broker: `brokers/${string}`]: BrokerDetails;
  topics: { topics: Page<Topic>; silent: Silent[] };
  topic: TopicDetails;
  records: Records;
  groups: { groups: Page<Group>; omitted: number; silent: Silent[] };
  group: GroupDetails;
  clients: { clients: Page<Client>; omitted: number; silent: Silent[] };
  events: { events: Page<LogEvent>; omitted: number; silent: Silent[] };
}
