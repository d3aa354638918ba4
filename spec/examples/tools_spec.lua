local examples = require "spec.support.examples"
local loop_device = require "spec.support.loop_device"
local needs = require "spec.support.needs"
local probing = require "spec.support.probing"
local support = require "spec.support"

local DAILY, occurrences = examples.DAILY, examples.occurrences

local function needs_tracing()
  probing.needs_uprobes()
  needs.tracepoints()
  needs.btf()
end

--- Checks tcplife's line for one end of each of the workload's connections.
local function assert_connections(output, address, comm)
  local lifetimes = {}
  for client, server in output:gmatch("ports (%d+) (%d+)") do
    local ends = comm == "client" and { client, server, 100, 2000 } or { server, client, 2000, 100 }
    local line = ("\n%%d+ +%s +IP +%d +IP +%d +%d +%d +(%%d+)\n"):format(comm, table.unpack(ends))
    lifetimes[#lifetimes + 1] = tonumber((assert(output:match((line:gsub("IP", address))), output)))
  end
  assert.same({ 3, 3 }, { #lifetimes, occurrences(output, comm) })
  assert.is_true(lifetimes[1] >= 50 and lifetimes[1] < 20000, output)
end

for _, way in ipairs { "command", "process" } do
  local trace = examples["on_" .. way]

  describe("on a " .. way .. ", the example", function()
    needs.in_each_test(needs_tracing)

    it("execsnoop shows each program, its parent and its arguments", function()
      local output = trace("execsnoop", "programs")
      assert.equal(2, occurrences(output, "\n%d+ +daily +again nothing two words%f[\n]"), output)
      assert.equal(way == "command" and 4 or 3, occurrences(output, "\n"), output)
    end)

    it("opensnoop shows each open, with its descriptor or its error", function()
      local output = trace("opensnoop", "calls")
      assert.equal(1, occurrences(output, "daily +%d+ +/dev/zero\n"), output)
      assert.equal(1, occurrences(output, "daily +ENOENT +/no/such/file\n"), output)
    end)

    it("syscount counts system calls by name", function()
      assert.matches("^comm +syscall +count\ndaily +getppid +123\n", trace("syscount", "calls"))
    end)

    it("stackcount counts stacks", function()
      local scratch <close> = support.directory()
      local graph = scratch.path .. "/out.svg"
      local output = trace("stackcount", "queries", ("uprobe:%s:query %s"):format(DAILY, graph))
      assert.matches("^22  daily\n.-    query\n    queries\n    main\n", output)
      support.contains(support.shell("cat " .. graph), "<svg", "queries")
    end)

    it("runqlat has a wait for each time that the thread left its CPU, without the sleep", function()
      local output = trace("runqlat", "sleeps")
      local before, after = output:match("switches (%d+) to (%d+)")
      local waits, short = tonumber(output:match("\ncount (%d+);")), 0
      -- Some kernels fire no sched_switch for a few switches, for perf either.
      assert.is_true(waits >= (after - before) * 0.75 and waits <= after + 20, output)
      for count in output:gmatch("[%dK]%) +(%d+) |") do -- below half a millisecond
        short = short + count
      end
      needs.real_speed()
      assert.is_true(short >= 10, output)
    end)

    it("biolatency counts a disk's reads and writes", function()
      local scratch <close> = support.directory()
      local disk <close> = loop_device(scratch.path)
      local output = trace("biolatency", "disk " .. disk.path)
      for operation, count in pairs { READ = "30", WRITE = "12" } do
        local heading = ("disk = %s, operation = REQ_OP_%s\n"):format(disk.path:match("[^/]+$"), operation)
        assert.equal(count, output:match(heading .. ".-\ncount (%d+);"), output)
      end
    end)

    it("tcplife shows both ends of connections that either closes or resets", function()
      local output = trace("tcplife", "tcp 4")
      assert_connections(output, "127.0.0.1", "client")
      assert_connections(output, "127.0.0.1", "server")
    end)

    it("filetop adds up every way of reading a file, and leaves out pipes", function()
      local scratch <close> = support.directory()
      local output, directory = trace("filetop", "files " .. scratch.path), scratch.path:match("/[^/]+$")
      directory = "%.%.%." .. directory
      assert.matches("^comm +inode +file +bytes\ndaily +%d+ +" .. directory .. "/big +154,432 ", output)
      assert.matches("\ndaily +%d+ +" .. directory .. "/small +70 ", output)
      assert.equal(2, occurrences(output, "\ndaily") - occurrences(output, "%.so"), output)
    end)

    it("filetop shows no directory for a file at the root of its file system", function()
      assert.matches(" %.%.%./filesystems ", examples.run("filetop", "-- grep -q proc /proc/filesystems"))
    end)

    it("memleak finds what each allocator leaks, and nothing that was freed", function()
      local output, found = trace("memleak", "leaks"), {}
      for bytes, caller in output:gmatch("([%d,]+) [^\n]+\n    (%S+)\n    leaks\n") do
        found[#found + 1] = caller .. " " .. bytes
      end
      assert.same({
        "leak_malloc 9,000", "leak_calloc 8,000", "leak_realloc 7,000", "leak_posix_memalign 6,000",
        "leak_aligned_alloc 5,000", "leak_despite_realloc 4,000", "leak_memalign 3,000", "leak_valloc 2,000",
      }, found, output)
      assert.is_nil(output:find("tidy"), output)
    end)

    it("locks shows only the locks that were waited for", function()
      local output, found = trace("locks", "locks"), {}
      for lock, caller, count in output:gmatch("lock = (%S+)\n    (%S+)\n.-\ncount (%d+);") do
        found[#found + 1] = ("%s %s %s"):format(lock, caller, count)
      end
      table.sort(found)
      assert.same({ "busy_mutex want_mutex 5", "busy_rwlock want_rwlock 1" }, found, output)
      assert.is_true(tonumber(output:match("busy_rwlock.-; min ([%d.]+) ms")) >= 100, output)
    end)

    it("querylat prints the slow query, and counts all that ended", function()
      local output = trace("querylat", "queries", "100 " .. DAILY)
      assert.is_true(tonumber(output:match("\n%d+ +(%d+)  SELECT slow\n")) >= 110, output)
      assert.equal(1, occurrences(output, "SELECT"), output)
      support.contains(output, "\ncount 21;")
    end)
  end)
end

describe("the example", function()
  needs.in_each_test(needs_tracing)

  it("tcplife shows a server's end alone, although its packets run the client's, over IPv6", function()
    needs.that(support.shell("cat /proc/net/if_inet6"):find(" lo\n"), "IPv6 on the loopback device")
    local output = examples.on_stopped("tcplife", "tcp 6-stop")
    assert_connections(output, "::1", "server")
    assert.is_nil(output:find("client"), output)
  end)

  it("filetop starts afresh at each interval, and ends on time", function()
    needs.real_speed()
    local scratch <close> = support.directory()
    local job = ("%s files %s; exec sleep 60"):format(DAILY, scratch.path)
    local output = examples.run("filetop", ("0.1 -d 0.5 -- sh -c '%s'"):format(job))
    assert.equal(1, occurrences(output, "/small +70 "), output)
    support.contains(output, "(nothing was added)")
  end)

  it("memleak refuses the whole machine", function()
    local output, status = support.shell(examples.COMMAND .. " examples/memleak.lua -d 0.1")
    assert.equal(1, status)
    support.contains(output, "give a command after --, or -p PID")
  end)
end)
