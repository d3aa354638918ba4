local errno = require "perfbpf.util.errno"
local events = require "spec.event.support"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local PATH = support.workload("globbed")

describe("pb.list of probes", function()
  it("gives a file's functions with their prototypes and other names", function()
    needs.libdw()
    assert.same({ {
      name = "uprobe:" .. PATH .. ":parse_body", kind = "uprobe",
      description = "long int parse_body(const char *text, unsigned int depth); also named parse_body_alias",
      arguments = { "const char *text", "unsigned int depth" },
    } }, { table.unpack(assert(pb.list("uprobe:" .. PATH .. ":parse_b*"))) })
  end)

  it("gives the sizes and signs of USDT arguments", function()
    local rows = assert(pb.list("usdt:" .. PATH .. ":app:*"))
    assert.same({ "No arguments", "Arguments: u64, s32" }, events.column(rows, "description"))
    assert.equal("usdt:" .. PATH .. ":app:query__start", rows[2].name)
    assert.equal(3, #pb.list("usdt:" .. PATH))
  end)

  it("gives the kernel's functions and raw tracepoints with their prototypes", function()
    needs.btf()
    for _, kind in ipairs { "kprobe", "fentry" } do
      local rows = assert(pb.list(kind .. ":vfs_rea?"))
      assert.same({ kind .. ":vfs_read" }, events.column(rows, "name"))
      support.contains(rows[1].description, "ssize_t vfs_read(struct file *file, ",
        "size_t count, loff_t *pos)")
    end
    support.contains(tostring(pb.list "rawtracepoint:sched_process_fre?"),
      "rawtracepoint:sched_process_free", "(struct task_struct *")
  end)

  it("prints a tracepoint's fields with their types", function()
    needs.tracepoints()
    local rows = pb.list "sched:*_process_exec"
    assert.same({ "char filename[]", "pid_t pid", "pid_t old_pid" }, rows[1].arguments)
    support.contains(tostring(rows), "Fields: char filename[], pid_t pid, pid_t old_pid")
  end)

  it("notes near names, and refuses a file that it cannot find", function()
    local rows = assert(pb.list("uprobe:" .. PATH .. ":prase*"))
    assert.equal(0, #rows)
    support.contains(tostring(rows), "no event matches", "did you mean", "'parse*'")
    local message, code = support.refusal(pb.list "usdt:nowhere-at-all:*")
    support.contains(message, "no library or program", "give its path")
    assert.equal(errno.ENOENT, code)
    support.contains(support.refusal(pb.list "uprobe:*"), "name one file")
  end)

  it("finds a program that is on no PATH while it runs", function()
    local directory <close> = support.directory()
    local name = "off-path-" .. require("perfbpf.native").getpid()
    local path, pattern = directory.path .. "/" .. name, "usdt:" .. name .. ":other:*"
    support.shell(("cp %s %s"):format(PATH, path))
    support.refusal(pb.list(pattern))
    local child <close> = probing.stopped("0 stop", path)
    local rows = assert(pb.list(pattern))
    assert.same({ "usdt:" .. name .. ":other:query__done" }, events.column(rows, "name"))
    assert.same({ ("'%s' stands for %s, which is running"):format(name, path) }, rows.notes)
    assert.is_nil(assert(pb.list(pattern, child)).notes)
  end)

  it("finds Debian's postgres, which is on no PATH", function()
    needs.that(os.execute("ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1"), "Debian's PostgreSQL")
    local script = [[print(require("perfbpf").list "usdt:postgres:query__s*")]]
    support.contains(support.lua(script, "env PATH=/usr/bin"),
      "usdt:postgres:postgresql:query__start", "'postgres' stands for /usr/lib/postgresql/")
  end)
end)
