---@meta
-- What perfbpf.lua loads on first use, for editors. scripts/reference/groups.lua orders these names
-- for the reference manual.

---@class perfbpf
local pb = {}

pb.stat = require("perfbpf.tools.stat").stat
pb.compare = require("perfbpf.tools.compare").compare
pb.open = require("perfbpf.tools.open").open
pb.spawn = require("perfbpf.system.child").spawn
pb.target = require("perfbpf.system.shared_target").new
pb.attr = require("perfbpf.event").attr
pb.list = require("perfbpf.event.list").list
pb.perf_event_open = require("perfbpf.perf.raw_event").open
pb.run = require("perfbpf.tools.run").run

--- What a callback returns to end `pb.run`.
pb.STOP = require "perfbpf.records.stop"

pb.timer = require("perfbpf.records.timer").timer
pb.map = require("perfbpf.bpf.map").open
pb.load = require("perfbpf.bpf.object").load
pb.program = require("perfbpf.bpf.lua_program").program
pb.probe = require("perfbpf.bpf.probe").probe

--- The builtins that a kernel-side function may call. Scripts write `local k = pb.kernel`.
---@type perfbpf.Kernel
pb.kernel = require "perfbpf.compiler.k"

pb.links = require("perfbpf.bpf.link").list
pb.count = require("perfbpf.tools.aggregation").count
pb.sum = require("perfbpf.tools.aggregation").sum
pb.hist = require("perfbpf.tools.aggregation").hist
pb.table = require("perfbpf.bpf.table").new
pb.trace = require("perfbpf.tools.trace").trace
pb.type = require("perfbpf.tools.type").find
pb.now = require("perfbpf.records.clock").now
pb.funcstat = require("perfbpf.tools.funcstat").funcstat
pb.profile = require("perfbpf.tools.profile").profile
pb.memory = require("perfbpf.tools.memory").memory
pb.record = require("perfbpf.tools.record").record
pb.read = require("perfbpf.recording").read
pb.symbols = require("perfbpf.tools.symbols").open
pb.name = require("perfbpf.bpf.decoders").name
pb.histogram = require("perfbpf.report.histogram").histogram
pb.metrics = require("perfbpf.report.metrics").metrics
pb.printable = require("perfbpf.tools.printable").printable
pb.features = require("perfbpf.tools.features").features
pb.cpus = require("perfbpf.system.cpus").online
pb.on_note = require("perfbpf.util.notes").print_once

--- The library's version, such as "0.2.0".
pb.VERSION = ""
