local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel
local PROGRAM = support.workload("stacked")

--- Runs a function once in the kernel, and gives the keys that it returns as the script sees them.
local function keys_of(fn, ...)
  needs.bpf()
  local counts <close> = pb.count()
  local program <close> = assert(pb.program("raw_tracepoint", function() counts:add(fn()) end))
  assert(program:run { context = ("=i8"):rep(select("#", ...)):pack(...) })
  return { table.unpack(counts:rows()[1]) }
end

local function refusal_of(fn)
  needs.bpf()
  return (support.refusal(pb.program("raw_tracepoint", fn)))
end

--- From /proc/kallsyms, by other means than the library's.
local function listed_address(pattern)
  needs.root()
  local address = support.shell(("grep -m1 ' %s$' /proc/kallsyms"):format(pattern)):match("^%x+")
  needs.that(address and tonumber(address, 16) ~= 0, "the address of " .. pattern)
  return tonumber(address, 16)
end

describe("pb.name", function()
  it("names errors of either sign, signals and system calls, and gives other numbers as text", function()
    for _, case in ipairs {
      { "errno", 2, "ENOENT" }, { "errno", -110, "ETIMEDOUT" }, { "errno", -512, "ERESTARTSYS" },
      { "errno", 0, "0" }, { "errno", -4000, "-4000" }, { "errno", (1 << 32) + 2, "4294967298" },
      { "errno", math.mininteger, tostring(math.mininteger) },
      { "signal", 9, "SIGKILL" }, { "signal", 36, "SIGRTMIN+2" },
      { "signal", 0, "0" }, { "signal", 65, "65" },
      { "syscall", needs.is_x86() and 110 or 173, "getppid" }, { "syscall", -1, "-1" },
    } do
      assert.equal(case[3], pb.name(case[1], case[2]))
    end
  end)

  it("writes IP addresses as RFC 5952 does", function()
    local function v6(...) return (">I2"):rep(8):pack(...) end
    assert.equal("127.0.0.1", pb.name("ip", 0x0100007f))
    assert.equal("10.0.0.255", pb.name("ip", k.signed(0xff00000a)))
    assert.equal("192.0.2.1", pb.name("ip", { 192, 0, 2, 1 }))
    assert.equal("2001:db8::1:0:0:1", pb.name("ip", v6(0x2001, 0xdb8, 0, 0, 1, 0, 0, 1)))
    assert.equal("2001:db8:0:1:1:1:1:1", pb.name("ip", v6(0x2001, 0xdb8, 0, 1, 1, 1, 1, 1)))
    assert.equal("::ffff:1.2.3.4", pb.name("ip", v6(0, 0, 0, 0, 0, 0xffff, 0x102, 0x304)))
  end)

  it("finds an enum by its name or by one of its values", function()
    needs.btf()
    assert.equal("PIDTYPE_TGID", pb.name("enum pid_type", 1))
    assert.equal("TCP_LISTEN", pb.name("enum TCP_ESTABLISHED", 10))
    assert.equal("99", pb.name("enum pid_type", 99))
    assert.equal("4294967297", pb.name("enum pid_type", (1 << 32) + 1))
    support.contains(support.refusal(pb.name("enum pid_typ", 1)), "pid_type")
  end)

  it("names addresses of the kernel and of processes", function()
    assert.equal("vfs_read", pb.name("symbol", listed_address("T vfs_read") + 4))
    assert.equal("0x10", pb.name("symbol", 16))
    local address = tonumber(("%p"):format(os.time))
    local symbols <close> = assert(pb.symbols())
    local expected = symbols:resolve(address) or ("0x%x"):format(address)
    assert.equal(expected, pb.name("user_symbol", address))
    assert.equal(expected, pb.name("user_symbol", address, symbols))
    local child <close> = assert(pb.spawn { "true" })
    child:wait()
    support.contains(support.refusal(pb.name("user_symbol", address, child)), "not running", "pb.symbols")
  end)

  it("raises for mistakes", function()
    support.raises(function() pb.name("erno", 1) end, "did you mean 'errno'")
    support.raises(function() pb.name("signal", "9") end, "must be an integer")
    support.raises(function() pb.name("ip", "12345") end, "4 or 16 bytes")
    support.raises(function() pb.name("ip", { 1, 2, 3, 256 }) end, "out of range")
    support.raises(function() pb.name("ip", 1 << 32) end, "out of range")
    support.raises(function() pb.name("errno", 1, 1) end, "takes a process")
    support.raises(function() pb.name("user_symbol", 1, true) end, "a pid, a child")
  end)
end)

describe("k.ntohs", function()
  it("turns the low two bytes round, in the kernel and outside it", function()
    assert.same({ 80, 0x3412, 0xfeff, 80 }, keys_of(function()
      return k.ntohs(k.arg(1)), k.ntohs(k.arg(2)), k.ntohs(k.arg(3)), k.ntohs(0x5000)
    end, 0x5000, 0xab1234, -2))
    assert.same({ 80, 0x3412, 0xfeff }, { k.ntohs(0x5000), k.ntohs(0xab1234), k.ntohs(-2) })
    support.raises(function() k.ntohs("80") end, "must be an integer")
  end)
end)

describe("k.name", function()
  it("gives the script what pb.name does", function()
    needs.btf()
    assert.same({ "ENOENT", "SIGTERM", "getppid", "1.2.3.4", "TCP_CLOSE", "300" }, keys_of(function()
      return k.name("errno", k.arg(1)), k.name("signal", k.arg(2)), k.name("syscall", k.arg(3)),
        k.name("ip", k.arg(4)), k.name("enum TCP_CLOSE", k.arg(5)), k.name("signal", 300)
    end, -2, 15, needs.is_x86() and 110 or 173, 0x04030201, 7))
  end)

  it("takes an IP address from an array or through a pointer, and joins the two families", function()
    needs.bpf()
    needs.btf()
    local stored <close> = assert(pb.map {
      type = "array", max_entries = 1, value = { { "v4", "u8[4]" }, { "v6", "u8[16]" } },
    })
    stored:set(0, { v4 = { 10, 1, 2, 3 }, v6 = { 0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2 } })
    local function either()
      local entry = stored:get(0)
      return k.arg(1) == 4 and k.name("ip", entry.v4) or k.name("ip", entry.v6)
    end
    assert.same({ "10.1.2.3" }, keys_of(either, 4))
    assert.same({ "fe80::102" }, keys_of(either, 6))
    local address = require("spec.compiler.harness").address_of
    local bytes = "\x20\x01\x0d\xb8" .. ("\0"):rep(11) .. "\9"
    assert.same({ "2001:db8::9" },
      keys_of(function() return k.name("ip", k.user_cast("struct in6_addr", k.arg(1))) end, address(bytes)))
  end)

  it("names a function of a library that was opened and closed again, and a variable", function()
    needs.bpf()
    needs.pmu("uprobe")
    local counts <close> = assert(pb.count(("uprobe:%s:leaf"):format(PROGRAM),
      function() return k.name("user_symbol", k.arg(1)) end, { command = { PROGRAM, "dlopen" } }))
    assert.same({ 2, 1, 1 }, { #counts:rows(), counts:get("crc32"), counts:get("variable") })
  end)

  it("does not give a 32-bit call the name of a 64-bit one", function()
    needs.bpf()
    needs.that(needs.is_x86() and select(2, support.shell(PROGRAM .. " compat")) == 0, "32-bit x86 calls")
    local counts <close> = assert(pb.count("rawtracepoint:sys_enter",
      function() return k.name("syscall", k.arg(2)) end, { command = { PROGRAM, "compat" } }))
    assert.same({ 1, 1 }, { counts:get("20 (32-bit)"), counts:get("exit_group") })
    assert.is_nil(counts:get("writev"))
  end)

  it("refuses what it cannot name", function()
    support.contains(refusal_of(function() return k.name("sycall", 1) end), "did you mean 'syscall'")
    support.contains(refusal_of(function() return k.name(k.comm(), 1) end), "constant kind")
    support.contains(refusal_of(function() return k.name("errno") end), "k.name's value")
    support.contains(refusal_of(function() return k.name("ip", k.read("u8[5]", 0)) end), "of 5 bytes")
  end)
end)

describe("k.address", function()
  it("is the address of a function, which k.name names", function()
    local address = listed_address("T vfs_read")
    assert.same({ address, "vfs_read" }, keys_of(function()
      return k.address("vfs_read"), k.name("symbol", k.address("vfs_read") + k.arg(1))
    end, 1))
  end)

  it("is the address of a variable", function()
    local address = listed_address("[BD] avenrun")
    assert.same({ address, "avenrun" },
      keys_of(function() return k.address("avenrun"), k.name("symbol", k.address("avenrun")) end, 0))
  end)

  it("refuses a symbol that is missing, and a kernel that hides its addresses", function()
    listed_address("T vfs_read")
    support.contains(refusal_of(function() return k.address("vfs_raed") end), "'vfs_raed'", "'vfs_read'")
    needs.program("unshare")
    local output = support.lua([[
      local pb = require "perfbpf"
      print(pb.program("raw_tracepoint", function() return pb.kernel.address("vfs_read") end))
      print(pb.name("symbol", -1))
    ]], "unshare -m sh -c 'mount --bind /dev/null /proc/kallsyms && exec \"$@\"' sh")
    assert.equal(2, select(2, output:gsub("kptr_restrict", "")), output)
  end)
end)
