// millrace_check(), which examines the installation, and millrace_transports(), which asks the engine about one table.

#include <unistd.h>

#include "extension/client/board.h"
#include "extension/client/link.h"
#include "extension/journal/journal.h"
#include "extension/pg/pool.h"
#include "extension/pg/set_result.h"
#include "extension/pg/settings.h"
#include "extension/scan/visibility_map.h"
#include "extension/sql/host_facts.h"

extern "C" {
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "catalog/catalog.h"
#include "catalog/pg_tablespace.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

PG_FUNCTION_INFO_V1(millrace_check);
PG_FUNCTION_INFO_V1(millrace_transports);
}

namespace millrace {
namespace {

using enum TransportKind;

constexpr TransportKind kInOrderOfChoice[] = {kP2p, kCufile, kDirect, kBuffered};
constexpr char kModulePath[] = "/dev/millrace";
constexpr double kEnoughVisible = 0.8;
constexpr uint64_t kEnoughQueryMemory = 16 << 20;

struct Verdict {
  const char* name;
  bool usable;
  bool chosen;
  const char* detail;
};

Verdict verdict_on(const TransportReport& report, TransportKind kind) {
  const int index = static_cast<int>(kind);
  const bool usable = report.obstacles[index][0] == 0;
  const auto& detail = usable ? report.remarks[index] : report.obstacles[index];
  return {kTransportNames[index], usable, kind == report.for_cold_blocks, pnstrdup(detail, sizeof detail)};
}

TransportReport inspect(Link& link, Relation relation) {
  ScanRequest& request = link.control().scan = {};
  request.table = compat::table_id(relation);
  request.block_count = RelationGetNumberOfBlocks(relation);
  request.segment_blocks = RELSEG_SIZE;
  request.map_page_blocks = kMapPageBlocks;
  request.bypass_page_cache = compat::server_reads_directly();
  const auto ask = [](std::span<const int> files, void* engine) {
    static_cast<Link*>(engine)->call(Verb::kInspect, 0, 0, files);
  };
  with_segment(relation, 0, ask, &link);
  return *as<const TransportReport>(link.control().data);
}

// A check must not queue behind DDL, so a table that is locked against readers is passed over, as is one just dropped.
template <class Use>
void with_table(Oid table, Use use) {
  if (!ConditionalLockRelationOid(table, AccessShareLock)) return;
  if (Relation relation = try_relation_open(table, NoLock)) {
    if (relation->rd_tableam == GetHeapamTableAmRoutine()) use(relation);
    relation_close(relation, NoLock);
  }
  UnlockRelationOid(table, AccessShareLock);
}

template <class Form, class Visit>
void each_row_of(Oid catalog, Visit visit) {
  Relation relation = table_open(catalog, AccessShareLock);
  TableScanDesc scan = table_beginscan_catalog(relation, 0, nullptr);
  while (HeapTuple row = heap_getnext(scan, ForwardScanDirection)) {
    CHECK_FOR_INTERRUPTS();
    visit(*as<const Form>(GETSTRUCT(row)));
  }
  table_endscan(scan);
  table_close(relation, AccessShareLock);
}

struct Table {
  Oid oid;
  Oid tablespace;
  Oid root;  // of its partitions' tree, or else itself
  BlockNumber blocks;
  BlockNumber visible;
};

// A table, or all of its partitions.
struct Family {
  Oid root;
  uint64_t blocks;
  uint64_t visible;

  bool needs_vacuum() const { return static_cast<double>(visible) < kEnoughVisible * static_cast<double>(blocks); }
};

// The database's tables that may take the direct route, and its catalogs, largest first. The map itself is counted,
// since pg_class does not follow loads and updates.
Vec<Table> survey_tables() {
  Vec<Table> tables;
  each_row_of<FormData_pg_class>(RelationRelationId, [&](const FormData_pg_class& row) {
    if ((row.relkind != RELKIND_RELATION && row.relkind != RELKIND_MATVIEW) ||
        row.relpersistence != RELPERSISTENCE_PERMANENT)
      return;
    with_table(row.oid, [&](Relation relation) {
      Table table{row.oid, compat::table_id(relation).tablespace, compat::root_of(row.oid),
                  RelationGetNumberOfBlocks(relation), 0};
      visibilitymap_count(relation, &table.visible, nullptr);
      if (table.blocks > 0) tables.add(table);
    });
  });
  std::ranges::sort(tables, std::greater(), &Table::blocks);
  return tables;
}

// A partition is named by itself only if the whole table is not. The largest come first.
Vec<Family> large_and_unvacuumed(Vec<Table> tables, int64 large_bytes) {
  Vec<Family> found;
  const auto consider = [&](Family family) {
    const bool is_found = family.needs_vacuum() && static_cast<int64>(family.blocks * BLCKSZ) >= large_bytes &&
                          !IsCatalogRelationOid(family.root);
    if (is_found) found.add(family);
    return is_found;
  };
  std::ranges::sort(tables, {}, &Table::root);
  for (Table* first = tables.begin(); first != tables.end();) {
    const std::span members(first, std::ranges::upper_bound(first, tables.end(), first->root, {}, &Table::root));
    Family family{first->root, 0, 0};
    for (const Table& member : members) {
      family.blocks += member.blocks;
      family.visible += member.visible;
    }
    if (!consider(family)) {
      for (const Table& member : members) consider({member.oid, member.blocks, member.visible});
    }
    first += members.size();
  }
  std::ranges::sort(found, std::greater(), &Family::blocks);
  return found;
}

class Check {
 public:
  explicit Check(const SetResult& result) : result_(result) {}

  void engine() const {
    const char* remark = pnstrdup(board().remark, sizeof board().remark);
    if (board().ready) {
      ok({"engine"}, psprintf("it is running as process %d", board().pid.load()));
      device(remark);
    } else if (board().pid != 0) {
      note({"engine"}, "it is starting", "Check again in a moment.");
    } else if (board().starts == 0) {
      warning({"engine"}, "its background worker has not started",
              "Raise max_worker_processes and restart the server.");
    } else {
      warning({"engine"}, psprintf("it is not running: %s", remark),
              "Remove the cause, or set millrace.device to auto. The server tries again at least once a minute.");
    }
  }

  void driver() const {
    const char* version = nvidia_driver();
    if (version != nullptr && std::strstr(version, "Open Kernel") == nullptr) {
      note({"driver"}, version, "For peer-to-peer DMA, install NVIDIA's open kernel modules instead.");
    } else if (version != nullptr || (board().ready && board().device == DeviceKind::kCuda)) {
      ok({"driver"}, version != nullptr ? version : "NVIDIA's driver is in use");
    } else {
      note({"driver"}, "NVIDIA's driver is not loaded", "To use a GPU, install the driver and restart the server.");
    }
  }

  void kernel_module() const {
    if (access(kModulePath, R_OK | W_OK) == 0) {
      ok({"module"}, "the kernel module is loaded");
    } else if (errno == ENOENT) {
      note({"module"}, "the kernel module is not loaded",
           "For peer-to-peer DMA from NVMe drives to a GPU, install millrace-dkms and run \"modprobe millrace\".");
    } else {
      warning({"module"}, psprintf("the server cannot open %s: %m", kModulePath),
              "Add the server's user to the group of that file, and restart the server.");
    }
  }

  void server_settings() const {
    if (!settings::enabled)
      warning({"setting", "millrace.enabled"}, "it is off, so no query uses the engine", "Turn it on.");
    if (settings::force) {
      warning({"setting", "millrace.force"}, "it is on, so even index lookups become scans", "Turn it off.");
    }
    if (board().ready && board().job_memory_limit < kEnoughQueryMemory) {
      warning({"setting", "millrace.max_query_memory"},
              "it is so low that most joins and groups are left to PostgreSQL", "Raise it, or set it to -1.");
    }
    if (board().ready && board().cache_limit > board().device_memory) {
      warning({"setting", "millrace.cache_size"}, "it is more than the device has to spare",
              "Lower it, or set it to -1.");
    }
    if (compat::snapshots_can_be_too_old()) {
      warning({"setting", "old_snapshot_threshold"}, "it is set, so no query uses the engine",
              "Set it to -1 and restart the server.");
    }
  }

  void tablespace(Oid oid, const char* name, const Vec<Table>& tables) const {
    storage(name, oid == DEFAULTTABLESPACE_OID ? "base" : psprintf("pg_tblspc/%u", oid));
    Link* link = Link::open();
    if (link == nullptr) return;
    std::optional<TransportReport> report;
    for (const Table& table : tables) {
      if (!report && table.tablespace == oid)
        with_table(table.oid, [&](Relation relation) { report = inspect(*link, relation); });
    }
    link->close();
    if (report) return transports(name, *report);
    note({"transport", name}, "this database has no table there to try the transports on",
         "Run the check in a database that has one.");
  }

  void visibility(const Family& table) const {
    const char* name = DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(table.root)));
    const bool is_partitioned = get_rel_relkind(table.root) == RELKIND_PARTITIONED_TABLE;
    warning({"visibility", name},
            psprintf("only " UINT64_FORMAT " of its " UINT64_FORMAT " blocks are all-visible, and the others %s",
                     uint64{table.visible}, uint64{table.blocks},
                     journal::is_on() ? "cannot be read directly" : "can be neither read directly nor cached"),
            psprintf("Run VACUUM %s. If this recurs, lower its %sautovacuum_vacuum_scale_factor and "
                     "autovacuum_vacuum_insert_scale_factor.",
                     name, is_partitioned ? "partitions' " : ""));
  }

 private:
  struct Topic {
    const char* item;
    const char* subject = nullptr;
  };

  void add(Topic topic, const char* status, const char* finding, const char* remedy) const {
    result_.add({text_or_null(topic.item), text_or_null(topic.subject), text_or_null(status), text_or_null(finding),
                 text_or_null(remedy)});
  }
  void ok(Topic topic, const char* finding) const { add(topic, "ok", finding, nullptr); }
  // It works, but could be faster.
  void note(Topic topic, const char* finding, const char* remedy) const { add(topic, "note", finding, remedy); }
  void warning(Topic topic, const char* finding, const char* remedy) const { add(topic, "warning", finding, remedy); }

  void device(const char* why_no_gpu) const {
    if (board().device == DeviceKind::kCuda) return ok({"device"}, board().device_name);
    const char* threads = psprintf("%u CPU thread%s", board().threads, board().threads == 1 ? "" : "s");
    if (why_no_gpu[0] == 0) return ok({"device"}, psprintf("%s, as millrace.device asks", threads));
    add({"device"}, nvidia_driver() != nullptr ? "warning" : "note", psprintf("%s (%s)", threads, why_no_gpu),
        std::strstr(why_no_gpu, "no CUDA support") != nullptr ? "To use a GPU, build pg_millrace with nvcc in PATH."
        : std::strstr(why_no_gpu, "memory") != nullptr
            ? "To use the GPU, stop some of the programs that nvidia-smi lists, or lower millrace.threads. Then "
              "restart the server."
            : "To use a GPU, make sure that nvidia-smi shows it to the server's user, that the driver is new enough "
              "and that millrace.gpu is its number. Then restart the server.");
  }

  void storage(const char* tablespace, const char* directory) const {
    const auto [type, source, pcie_path] = storage_under(directory);
    const char* finding = type == nullptr ? "unknown" : psprintf("%s on %s", type, source);
    if (type != nullptr && (std::strcmp(type, "ext4") == 0 || std::strcmp(type, "xfs") == 0)) {
      ok({"file system", tablespace}, finding);
    } else {
      note({"file system", tablespace}, finding, "For peer-to-peer DMA, keep large tables on ext4 or XFS.");
    }
    if (pcie_path != nullptr) return ok({"PCIe path", tablespace}, pcie_path);
    note({"PCIe path", tablespace}, "the file system is neither on a PCIe drive nor on an md array of some",
         "For peer-to-peer DMA, put it directly on an NVMe drive or on an md RAID0 of some, without LVM.");
  }

  // The transport that `auto` takes, after those that it would prefer and any that millrace.transport names.
  void transports(const char* tablespace, const TransportReport& report) const {
    const Topic topic{"transport", tablespace};
    for (const TransportKind kind : kInOrderOfChoice) {
      const auto [name, usable, chosen, detail] = verdict_on(report, kind);
      const char* colon = detail[0] != 0 ? ": " : "";
      if (chosen) {
        ok(topic, psprintf("auto reads tables too large for the page cache by %s%s%s", name, colon, detail));
      } else if (!usable && static_cast<int>(kind) == settings::transport) {
        warning(topic, psprintf("%s cannot serve, so scans fail: %s", name, detail), "Set millrace.transport to auto.");
      } else if (kind < report.for_cold_blocks) {
        note(topic, psprintf("%s %s%s%s", name, usable ? "would gain nothing" : "cannot serve", colon, detail),
             kind == kDirect                      ? "Keep large tables on a file system that supports O_DIRECT."
             : board().device == DeviceKind::kCpu ? "It is of use only with a GPU: see the finding on the device."
                                                  : "Look this reason up in the manual's peer-to-peer.md.");
      }
    }
  }

  const SetResult& result_;
};

void check(const SetResult& result, int64 large_table_bytes) {
  const Check check(result);
  check.engine();
  check.driver();
  check.kernel_module();
  check.server_settings();
  const Vec<Table> tables = survey_tables();
  each_row_of<FormData_pg_tablespace>(TableSpaceRelationId, [&](const FormData_pg_tablespace& row) {
    if (row.oid != GLOBALTABLESPACE_OID) check.tablespace(row.oid, NameStr(row.spcname), tables);
  });
  for (const Family& table : large_and_unvacuumed(tables, large_table_bytes)) check.visibility(table);
}

void list_transports(const SetResult& result, Oid table) {
  Relation relation = table_open(table, AccessShareLock);
  if (relation->rd_tableam != GetHeapamTableAmRoutine() || !RelationIsPermanent(relation)) {
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("\"%s\" is not a logged heap table or materialized view", RelationGetRelationName(relation)),
            errdetail("No other relation is read by a transport."));
  }
  Link& link = Link::require();
  const TransportReport report = inspect(link, relation);
  link.close();
  table_close(relation, AccessShareLock);
  for (const TransportKind kind : kInOrderOfChoice) {
    const auto [name, usable, chosen, detail] = verdict_on(report, kind);
    result.add({text_or_null(name), BoolGetDatum(usable), BoolGetDatum(chosen), text_or_null(detail)});
  }
}

}  // namespace
}  // namespace millrace

Datum millrace_check(PG_FUNCTION_ARGS) {
  millrace::check(millrace::SetResult(fcinfo), PG_GETARG_INT64(0));
  PG_RETURN_VOID();
}

Datum millrace_transports(PG_FUNCTION_ARGS) {
  millrace::list_transports(millrace::SetResult(fcinfo), PG_GETARG_OID(0));
  PG_RETURN_VOID();
}
