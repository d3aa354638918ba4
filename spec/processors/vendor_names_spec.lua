-- Vendor names, beside what perf itself asks the modelled driver for. With the installed perf a
-- sample of them is tried; `make test-perfs` tries them all, with other versions too.
local needs = require "spec.support.needs"
local processors = require "spec.support.processors"

local OTHER_PERFS = os.getenv("PERFBPF_PERFS")
local IS_NEW = { ["sapphire-rapids"] = true, ["alder-lake"] = true }

local COMPARE = [[
  local events, rows, wrong = require "perfbpf.event", pb.list "vendor", {}
  local named = {}
  for _, row in ipairs(rows) do
    named[#named + 1] = not row.name:find("::") and row.name or nil
  end
  for index = 1, #named, %s and 1 or #named // 8 + 1 do
    local name = named[index]
    local spec, message = events.parse_one(name)
    local scope = spec and spec.variants[1].per_socket and "-a" or ""
    -- Under the sanitizers, children do not inherit LD_PRELOAD.
    local log = support.shell(("LD_PRELOAD=%%s/processors/stand_in.so PERFBPF_MODEL_LOG=1 "
      .. "TRACEFS_PATH=/dev/null perf stat %%s -e %%s true")
        :format(support.quote(support.BUILD), scope, name))
    for _, variant in ipairs(spec and spec.variants or {}) do
      local attr = variant.attr
      local line = ("asked for %%d 0x%%x 0x%%x\n"):format(attr.type, attr.config, attr.config1)
      wrong[#wrong + 1] = not log:find(line, 1, true) and name .. ": " .. line .. log or nil
    end
    wrong[#wrong + 1] = message
  end
  local listed = select(2, support.shell("TRACEFS_PATH=/dev/null perf list --details pmu"):gsub("event=", ""))
  assert(#named > 100 and #named >= listed / 2, ("only %%d names of %%d"):format(#named, listed))
  assert(#wrong == 0,
    ("%%d of %%d:\n%%s"):format(#wrong, #named, table.concat(wrong, "\n", 1, math.min(#wrong, 5))))
]]

for release, path in pairs(processors.perfs()) do
  describe("vendor names from the perf of " .. release, function()
    needs.in_each_test(processors.needs_perf)

    for _, model in ipairs { "skylake", "sapphire-rapids", "alder-lake", "zen3", "zen4" } do
      it("are encoded as perf encodes them, on " .. model, function()
        needs.that(release ~= "bullseye" or not IS_NEW[model], "a perf that knows " .. model)
        processors.check(model, COMPARE:format(OTHER_PERFS ~= nil), path)
      end)
    end

    it("keep all 64 bits of a term, on each core type", function()
      needs.that(release ~= "bullseye", "a perf that knows alder-lake")
      processors.check("alder-lake", [[
        local attr = assert(pb.attr "ocr.demand_data_rd.l3_miss")
        assert.same({ 4, 0x12a, 0x3fbfc00001 }, { attr.type, attr.config, attr.config1 })
        assert.equal(0x3f84400001, pb.attr("cpu_atom/ocr.demand_data_rd.l3_miss/").config1)
      ]], path)
    end)
  end)
end
