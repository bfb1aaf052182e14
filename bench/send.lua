-- The calls that the benchmark measures. Returns a content handler, for which the query picks one.

local address, text_path, value_len = ...

local COROUTINES = 64

local host, port = address:match("(.*):(.*)")
local brokers = { { host = host, port = tonumber(port) } }

local file = assert(io.open(text_path))
local keys, values, topics = {}, {}, {}
for value in file:lines(value_len) do
    local index = #values + 1
    keys[index], values[index] = ("10.0.%d.%d"):format(index / 256, index % 256), value
end
file:close()
for index = 1, 100 do
    topics[index] = ("topic-%03d"):format(index)
end

local calls = {}

-- Through `resty.kafka`. After each `burst` it flushes, or with `pause` only sleeps a millisecond.
function calls.cluster(query, count)
    local cluster = assert(require("resty.kafka").cluster())
    local burst, topic_count = tonumber(query.burst), tonumber(query.topics) or 1
    local options = query.keyed and {}
    for first = 1, count, burst do
        for index = first, math.min(first + burst - 1, count) do
            if options then
                options.key = keys[index]
            end
            assert(cluster:send(topics[index % topic_count + 1], values[index], options))
        end
        if query.pause then
            ngx.sleep(0.001)
        else
            assert(cluster:flush())
        end
    end
    assert(cluster:flush())
end

-- This and `sync` are the same for both libraries. Without `batch`, every option is the default.
function calls.async(query, count)
    local batch, keyed = tonumber(query.batch), query.keyed
    local options = { producer_type = "async", batch_num = batch, batch_size = batch and 2 ^ 22 }
    local producer = require(query.library .. ".kafka.producer"):new(brokers, options)
    batch = batch or 200
    for first = 1, count, batch do
        for index = first, first + batch - 1 do
            assert(producer:send("t", keyed and keys[index], values[index]))
        end
        assert(producer:flush())
    end
end

local sync_producers = {}

function calls.sync(query, count)
    local library, threads = require(query.library .. ".kafka.producer"), {}
    for thread = 1, COROUTINES do
        -- One each, since the old library mixes up concurrent sends.
        local producer = sync_producers[thread] or library:new(brokers, { keepalive_size = COROUTINES })
        sync_producers[thread] = producer
        threads[thread] = ngx.thread.spawn(function()
            for index = thread, count, COROUTINES do
                assert(producer:send("t", keys[index], values[index]))
            end
        end)
    end
    for _, thread in ipairs(threads) do
        assert(ngx.thread.wait(thread))
    end
end

return function()
    local query = ngx.req.get_uri_args()
    local count = tonumber(query.count)
    assert(count <= #values, "too little text")
    calls[query.call](query, count)
    ngx.header["Content-Length"] = 0
end
