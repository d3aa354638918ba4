local Space = require "perfbpf.symbols.space"
local property = require "spec.support.property"

describe("an address space", function()
  it("agrees with a table of every address, and its copies go their own way", function()
    property.check(300, function() return "" end, function()
      local space, model, copy, copied = Space.new(), {}, nil, nil
      for step = 1, 30 do
        local mapping = { start = math.random(60), size = math.random(20) }
        space:put(mapping)
        for address = mapping.start, mapping.start + mapping.size - 1 do
          model[address] = mapping
        end
        if step == 10 then
          copy, copied = space:copy(), table.move(model, 0, 81, 0, {})
        end
      end
      for each, expected in pairs { [space] = model, [copy] = copied } do
        for address = 0, 81 do
          local mapping, start, stop = each:at(address)
          assert(mapping == expected[address] and start <= address and address < stop)
          assert(not mapping or expected[start] == mapping and expected[stop - 1] == mapping)
          assert(not mapping or expected[start - 1] ~= mapping and expected[stop] ~= mapping)
        end
      end
    end)
  end)
end)
