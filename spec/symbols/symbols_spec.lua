local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local PROGRAM = support.workload("profiled")

--- Starts `profiled addresses` through a shell command, and gives what it printed. It runs until
--- the result is closed.
local function start(command)
  local dir = support.directory()
  support.shell("mkfifo " .. dir.path .. "/out")
  local input = assert(io.popen(("exec %s >%s/out"):format(command, dir.path), "w"))
  local output <close> = assert(io.open(dir.path .. "/out"))
  local pid, heavy, cxx, getpid, jit = output:read("n", "n", "n", "n", "n")
  local process = { pid = pid, heavy = heavy, cxx = cxx, getpid = getpid, jit = jit }
  function process.stop()
    local _ <close> = dir
    if io.type(input) == "file" then
      input:close()
      os.remove(("/tmp/perf-%d.map"):format(pid))
    end
  end
  return setmetatable(process, { __close = process.stop })
end

local function kernel_symbol(pattern)
  for line in io.lines("/proc/kallsyms") do
    local address, name, module = line:match(pattern)
    if address then
      return tonumber(address, 16), name, module
    end
  end
end

describe("pb.symbols of a process", function()
  for _, name in ipairs { "profiled", "profiled-fixed" } do
    it("gives name, offset and module, after the process has exited: " .. name, function()
      local process <close> = start(support.workload(name) .. " addresses 0")
      local symbols <close> = assert(pb.symbols(process.pid))
      process.stop()
      local path = core.real_path(support.workload(name))
      assert.same({ "heavy", 3, path }, { symbols:resolve(process.heavy + 3) })
      assert.equal("getpid+0x1 (libc.so.6)", symbols:format(process.getpid + 1))
      assert.same({}, { symbols:resolve(16) })
      assert.equal("0x10", symbols:format(16))
    end)
  end

  it("demangles C++", function()
    needs.that(core.has_demangler(), "libstdc++")
    local process <close> = start(PROGRAM .. " addresses 0")
    local symbols <close> = assert(pb.symbols(process.pid))
    assert.equal("shop::Cart<int>::add", (symbols:resolve(process.cxx)))
  end)

  it("gives the module and a file offset where a program is stripped", function()
    local process <close> = start(support.workload("profiled-stripped") .. " addresses 0")
    local symbols <close> = assert(pb.symbols(process.pid))
    local full <close> = assert(require("perfbpf.symbols.elf").open(PROGRAM))
    local offset = full:offset_of(full:symbols("heavy")[1].address)
    assert.equal(("profiled-stripped+0x%x"):format(offset), symbols:format(process.heavy))
  end)

  it("reads the program that runs, not the one now at its path", function()
    local dir <close> = support.directory()
    support.shell(("cp %s %s/app"):format(PROGRAM, dir.path))
    local process <close> = start(dir.path .. "/app addresses 0")
    support.shell(("rm %s/app; cp %s %s/app")
      :format(dir.path, support.workload("profiled-noframes"), dir.path))
    local symbols <close> = assert(pb.symbols(process.pid))
    assert.same({ "heavy", 0, dir.path .. "/app" }, { symbols:resolve(process.heavy) })
  end)

  it("reads a perf map, and what is added to it later", function()
    local process <close> = start(PROGRAM .. " addresses 0 'hot loop'")
    local symbols <close> = assert(pb.symbols(process.pid))
    assert.same({ "hot loop", 2, "[jit]" }, { symbols:resolve(process.jit + 2) })
    local map <close> = assert(io.open(("/tmp/perf-%d.map"):format(process.pid), "a"))
    map:write(("%x 8 later\n"):format(process.jit + 64)):flush()
    assert.equal("later", (symbols:resolve(process.jit + 64)))
  end)

  it("reaches the program and the perf map in another mount namespace", function()
    needs.root()
    local script = ("exec 3<%s; mount -t tmpfs none /tmp; cat <&3 >/tmp/app; chmod +x /tmp/app; "
      .. "exec /tmp/app addresses 0 inner"):format(PROGRAM)
    local process <close> = start("unshare -m sh -c " .. support.quote(script))
    local symbols <close> = assert(pb.symbols(process.pid))
    process.stop()
    assert.same({ "heavy", 0, "/tmp/app" }, { symbols:resolve(process.heavy) })
    assert.equal("inner", (symbols:resolve(process.jit)))
  end)

  it("records what a held child maps, for after it has exited", function()
    needs.root()
    local dir <close> = support.directory()
    local script = ("%s addresses 0; true"):format(PROGRAM)
    local child <close> = assert(pb.spawn {
      "sh", "-c", script, stdin = "/dev/null", stdout = dir.path .. "/out",
    })
    local symbols <close> = assert(pb.symbols(child))
    assert(child:wait())
    local pid, heavy = file.read(dir.path .. "/out"):match("(%d+) (%d+)")
    assert.equal("heavy", (symbols:resolve(tonumber(heavy), tonumber(pid))))
    assert.equal(errno.ESRCH, select(2, support.refusal(pb.symbols(child))))
  end)

  it("knows the vdso, and a library that is loaded later", function()
    local symbols <close> = assert(pb.symbols("self"))
    assert(package.loadlib(support.workload("profiled-plugin"), "*"))
    local maps, found = assert(file.read("/proc/self/maps")), {}
    for first, last, path in maps:gmatch("(%x+)%-(%x+) r%-xp [^\n]* (%S+)\n") do
      local is_wanted = path == "[vdso]" or path:find("plugin$")
      for address = tonumber(first, 16), is_wanted and tonumber(last, 16) - 1 or 0, 4 do
        found[(symbols:resolve(address) or ""):gsub("^__%a+_", "")] = true
      end
    end
    assert.same({ true, true }, { found.clock_getres, found.plugin_touch })
  end)

  it("gives source lines, or says that libdw is missing", function()
    local process <close> = start(PROGRAM .. " addresses 0")
    local symbols <close> = assert(pb.symbols(process.pid))
    if not core.has_libdw() then
      support.contains(support.refusal(symbols:source(process.heavy)), "libdw")
      return
    end
    local path, line = assert(symbols:source(process.heavy))
    assert.matches("workloads/profiled.c$", path)
    local before = assert(file.read("spec/support/workloads/profiled.c")):match("^.*BURNER%(heavy%)")
    assert.equal(select(2, before:gsub("\n", "")) + 1, line)
    support.contains(support.refusal(symbols:source(16)), "no source line")
  end)

  it("refuses a process that is gone, and raises for mistakes", function()
    local message, code = support.refusal(pb.symbols(0x7fffffff))
    support.contains(message, "has exited")
    assert.equal(errno.ESRCH, code)
    support.raises(function() pb.symbols("kernal") end, '"kernel"')
    local symbols = assert(pb.symbols())
    support.contains(symbols, "symbols of process " .. core.getpid())
    support.raises(function() symbols:resolve("0x10") end, "address must be an integer")
    support.raises(function() symbols:resolve(16, 0x7fffffff) end, "descendants")
    symbols:close()
    support.raises(function() symbols:resolve(16) end, "closed symbols")
  end)
end)

describe("pb.symbols of the kernel", function()
  it("names its functions, and no user address", function()
    needs.root()
    local symbols <close> = assert(pb.symbols("kernel"))
    local address = kernel_symbol("^(%x+) T kernel_clone$")
    assert.same({ "kernel_clone", 9, "[kernel]" }, { symbols:resolve(address + 9) })
    assert.same({}, { symbols:resolve(0x400000) })
  end)

  it("names a module's functions", function()
    needs.root()
    needs.that((file.line("/proc/modules") or "") ~= "", "a loaded kernel module")
    local address, _, module = kernel_symbol("^(%x+) t (%a%S+)\t(%[[^b_].*)")
    local symbols <close> = assert(pb.symbols("kernel"))
    local _, offset, owner = symbols:resolve(address)
    assert.same({ 0, module }, { offset, owner })
    local size, base = file.read("/proc/modules"):match(module:sub(2, -2) .. " (%d+) .- 0x(%x+)")
    assert.not_equal(module, (select(3, symbols:resolve(tonumber(base, 16) + tonumber(size)))))
  end)

  it("names a BPF program that is loaded later, up to its end", function()
    needs.bpf()
    local symbols <close> = assert(pb.symbols("kernel"))
    local RETURN_ZERO = "\xb7\0\0\0\0\0\0\0\x95\0\0\0\0\0\0\0"
    local program <close> = assert(require("perfbpf.bpf.program").from_instructions {
      type = "socket_filter", name = "late_comer", instructions = RETURN_ZERO,
    })
    local code = program:info().symbols[1]
    needs.that(code, "the BPF JIT")
    assert.matches("^bpf_prog_%x+_late_comer%+0x1 %(%[bpf%]%)$", symbols:format(code.address + 1))
    assert.is_nil(symbols:format(code.address + code.size):find("late_comer"))
  end)

  it("is refused, with the remedy, when addresses are hidden", function()
    needs.root()
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/kallsyms", "0000000000000000 T _text\n"))
    local output = support.lua(([[
      os.execute("mount --bind %s/kallsyms /proc/kallsyms")
      print(require "perfbpf".symbols("kernel"))]]):format(dir.path), "unshare -m")
    assert.matches("^nil\t.*kptr_restrict.*\t13\n$", output)
  end)
end)
