local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local HOSTILE = 'a"} 1\nfake{x="\\<&;%q\xff'
local HOSTILE_ESCAPED = [[a\"} 1\nfake{x=\"\\<&;%q\\xff]]

local function everything()
  return pb.metrics { labels = { job = "spec" } }
    :counts { ["page-faults"] = 12, [HOSTILE] = 3 }
    :gauge("queue " .. HOSTILE, { [{ ["2 bad\n"] = HOSTILE }] = -1.5 }, { help = HOSTILE })
    :histogram("wait_seconds", { [1] = 2, [3] = 5 }, { scale = 1e-6, sum = 60 })
    :histogram("io_bytes", { [{ disk = HOSTILE, bucket = 0 }] = 1, [{ disk = "a", bucket = 63 }] = 4 })
end

describe("pb.metrics", function()
  it("writes counts, gauges and cumulative buckets", function()
    local metrics = pb.metrics { prefix = "app" }
      :counts({ counts = { cycles = (1 << 53) + 1, ["page-faults"] = -1 } }, { labels = { cpu = 0 } })
      :gauge("depth", -3, { help = "Queue depth." })
      :histogram("size_bytes", { [0] = 1, [2] = 4 }, { help = "Sizes." })
    assert.equal([[
# HELP app_events_total Perf event counts.
# TYPE app_events_total counter
app_events_total{cpu="0",event="cycles"} 9007199254740993
app_events_total{cpu="0",event="page-faults"} 18446744073709551615
# HELP app_depth Queue depth.
# TYPE app_depth gauge
app_depth -3
# HELP app_size_bytes Sizes.
# TYPE app_size_bytes histogram
app_size_bytes_bucket{le="1"} 1
app_size_bytes_bucket{le="3"} 1
app_size_bytes_bucket{le="7"} 5
app_size_bytes_bucket{le="+Inf"} 5
app_size_bytes_sum NaN
app_size_bytes_count 5
]], metrics:text())
  end)

  it("makes labels of a map's key and metrics of its value, and reads it anew each time", function()
    needs.bpf()
    local map <close> = assert(pb.map {
      type = "hash", key = { { "pid", "u32" }, { "comm", "char[16]" } },
      value = { { "calls", "u64" }, { "bytes", "u64" } }, max_entries = 8,
    })
    local metrics = pb.metrics():counter("read", map)
    assert.equal("", metrics:text())
    assert(map:set({ pid = 7, comm = "cat" }, { calls = 2, bytes = 4096 }))
    support.contains(metrics, 'perfbpf_read_calls_total{comm="cat",pid="7"} 2',
      'perfbpf_read_bytes_total{comm="cat",pid="7"} 4096')
  end)

  it("reads an event set", function()
    needs.tracepoints()
    local set <close> = assert(pb.open("syscalls:sys_enter_getpid"))
    local metrics = pb.metrics():counts(set)
    set:reset()
    for _ = 1, 5 do
      core.getpid()
    end
    assert.matches('{event="syscalls:sys_enter_getpid"} 5\n', metrics:text())
  end)

  it("never repeats a series", function()
    local text = pb.metrics():counter("n", { ["\xff"] = 1, ["\\xff"] = 2 })
      :counter("n_total", function() return { other = 4 } end):text()
    assert.matches('^[^\n]+\n[^\n]+\nperfbpf_n_total{key="\\\\xff"} 3\n[^\n]+"other"} 4\n$', text)
  end)

  it("satisfies promtool, whatever the names", function()
    needs.program("promtool")
    local dir <close> = support.directory()
    assert(everything():save(dir.path .. "/x.prom"))
    assert.same({ "", 0 }, { support.shell("promtool check metrics <" .. dir.path .. "/x.prom") })
  end)

  it("is served by node_exporter", function()
    needs.program("prometheus-node-exporter")
    needs.program("curl")
    needs.program("ss")
    local dir <close> = support.directory()
    assert(everything():save(dir.path .. "/x.prom"))
    local exporter <close> = assert(pb.spawn {
      "prometheus-node-exporter", "--web.listen-address=127.0.0.1:0", "--web.disable-exporter-metrics",
      "--collector.disable-defaults", "--collector.textfile",
      "--collector.textfile.directory=" .. dir.path, stderr = dir.path .. "/log",
    })
    assert(exporter:start())
    local port
    for _ = 1, 200 do
      port = port or support.shell("sleep 0.05; ss -Hltnp")
        :match("127%.0%.0%.1:(%d+)[^\n]*pid=" .. exporter.pid .. ",")
    end
    local page = support.shell(("curl -sS --noproxy '*' http://127.0.0.1:%d/metrics"):format(port))
    support.contains(page, "node_textfile_scrape_error 0",
      'perfbpf_events_total{event="page-faults",job="spec"} 12',
      'perfbpf_events_total{event="' .. HOSTILE_ESCAPED .. '",job="spec"} 3',
      'perfbpf_wait_seconds_bucket{job="spec",le="1.5e-05"} 7',
      'perfbpf_io_bytes_count{disk="a",job="spec"} 4')
    assert.is_nil(page:find("\nfake"))
  end)

  it("replaces the file whole, keeps its mode and links, and leaves nothing beside it", function()
    local dir <close> = support.directory()
    local path = dir.path .. "/x.prom"
    support.shell(("cd %s; echo old >x.prom; chmod 640 x.prom; ln -s x.prom link"):format(dir.path))
    local earlier <close> = assert(io.open(path))
    assert(everything():save(dir.path .. "/link"))
    assert.equal("old\n", earlier:read("a"))
    assert.equal(everything():text(), file.read(path))
    assert.equal("640\n", (support.shell("stat -c %a " .. path)))
    assert.equal(2, #core.list_directory(dir.path))
  end)

  it("keeps the old file when the new one does not fit", function()
    needs.root()
    local dir <close> = support.directory()
    local output = support.lua(([[
      os.execute("mount -t tmpfs -o size=64k none DIR && echo old >DIR/x.prom")
      print(require "perfbpf".metrics():gauge("x", 1, { help = ("x"):rep(1e6) }):save("DIR/x.prom"))
      io.flush()
      os.execute("cat DIR/x.prom; ls -A DIR")]]):gsub("DIR", dir.path), "unshare -m")
    assert.matches("No space left on device\t28\nold\nx.prom\n$", output)
  end)

  it("refuses a path that it cannot write", function()
    local message, code = support.refusal(everything():save("/nonexistent/x.prom"))
    support.contains(message, "/nonexistent/x.prom")
    assert.equal(errno.ENOENT, code)
  end)

  it("raises for mistakes", function()
    local metrics = pb.metrics()
    support.raises(function() metrics:gauge("x", "1") end, "source must be")
    support.raises(function() metrics.gauge("x", 1) end, "called with ':'")
    support.raises(function() metrics:gauge("x", 1, { lables = {} }) end, "'labels'")
    support.raises(function() pb.metrics():gauge("x", { a = "1" }):text() end, "perfbpf_x", "number")
    support.raises(function() pb.metrics():histogram("x", {}):gauge("x_sum", 1):text() end, "clashes")
    support.raises(function()
      pb.metrics { labels = { key = 1 } }:gauge("x", { 2 }):text()
    end, "'key' is given twice")
  end)
end)
