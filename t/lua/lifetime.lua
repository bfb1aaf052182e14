-- Steps of the tests about exits, shared clients and memory.

local producer = require "resty.kafka.producer"
local t = require "support"

local _M = {}

---Leaves 300 messages for each of three topics waiting, for an hour if nothing happens.
function _M.leave_messages()
    for topic, options in pairs({
        ["slow-plain"] = { error_handle = false },
        ["slow-handled"] = {},
        ["slow-staged"] = { partitioner = function() return 0 end },
    }) do
        options.batch_num = 1000
        local subject = t.async("sink", options)
        for _ = 1, 300 do
            assert(subject:send(topic, "key", "value"))
        end
    end
    -- Only the native client can keep the worker until this topic appears.
    t.async("sink", { error_handle = false, retry_backoff = 500, max_retry = 5 })
        :send("late-" .. ngx.worker.pid(), "key", "value")
    t.async("sink", { error_handle = function(topic) ngx.log(ngx.WARN, "handled ", topic) end })
        :send("error-10-topic", "key", "value")
end

function _M.send_with_new_producers()
    for _ = 1, 100 do
        assert(t.sync("sink", { keepalive_timeout = 1000 }):send("any", "key", "value"))
    end
end

function _M.send_with_many_settings()
    for index = 1, 300 do
        assert(t.sync("sink", { client_id = "c" .. index, keepalive_timeout = 1000 }):send("any", "key", ""))
    end
end

function _M.send_with_settings_that_brokers_see()
    local brokers = { { host = "localhost", port = tonumber(t.facts.tls) } }
    assert(producer:new(brokers, { ssl = true, keepalive_timeout = 100 }):send("any", "key", "value"))
    assert(t.sync("sink"):send("default", "key", "value"))
    assert(t.sync("sink", { request_timeout = 1234 }):send("given", "key", "value"))
    return ngx.worker.pid()
end

function _M.send_verified()
    local offset, err = t.sync("tls", { ssl = true, ssl_verify = true }):send("any", "key", "value")
    return offset and "sent" or err
end

function _M.flush_staged_without_a_handler()
    local options = { producer_type = "async", retry_backoff = 1, resolver = function() end }
    local subject = producer:new(t.brokers("fake"), options)
    assert(subject:send("any", "key", "value") and subject:flush())
end

function _M.send_through_the_cluster()
    assert(require("resty.kafka").cluster():send(t.facts.topic, "1"))
    assert(t.async(nil, { cluster = "default" }):send(t.facts.topic, "key", "2"))
end

---As `NAME=COUNT` or `NAME.REASON=COUNT`, on a line each.
function _M.stats()
    local lines = {}
    for name, value in pairs(require("resty.kafka").cluster():stats()) do
        for reason, count in pairs(type(value) == "table" and value or { [false] = value }) do
            lines[#lines + 1] = name .. (reason and "." .. reason or "") .. "=" .. tostring(count)
        end
    end
    return table.concat(lines, "\n")
end

function _M.leave_two_in_a_named_producer()
    local subject = producer:new(t.brokers("sink"), { producer_type = "async", flush_time = 3600000 }, "own")
    assert(subject:send("any", "key", "") and subject:flush())
    assert(subject:send("any", "key", "") and subject:send("any", "key", ""))
end

function _M.send_by_name()
    local port = tonumber(t.facts.sink)
    local brokers = { { host = "other.test", port = port }, { host = "kafka.test", port = port } }
    assert(producer:new(brokers):send("any", "key", "value"))
    t.logged("info", "other.test could not be resolved (Host not found")
end

---A tenth of a million calls of each kind. Returns the kilobytes that Lua holds afterwards.
function _M.churn()
    local brokers, options = t.brokers("sink"), { producer_type = "async", error_handle = error }
    for _ = 1, 100 do
        for _ = 1, 1000 do
            assert(producer:new(brokers, options):send("async", "key", "value"))
        end
        producer:new(brokers, options):flush()
    end
    for _ = 1, 10 do
        -- A request of its own, since ngx_lua keeps some memory for each light thread until the end.
        assert(ngx.location.capture("/case", { args = "file=lifetime&name=churn_sync" }).status == 200)
    end
    collectgarbage()
    collectgarbage()
    return math.floor(collectgarbage("count"))
end

function _M.churn_sync()
    local brokers = t.brokers("sink")
    t.together(200, function()
        for _ = 1, 50 do
            assert(producer:new(brokers):send("sync", "key", "value"))
        end
    end)
end

return _M
