// Sends two events with Segment's Node SDK, and prints how many failed.

const { Analytics } = require("@segment/analytics-node");

const analytics = new Analytics({ writeKey: "key", host: process.argv[2] });
let failures = 0;
const count = (_, context) => (failures += context.failedDelivery() ? 1 : 0);

analytics.track({ userId: "ann", event: "Signed up", properties: { plan: 'é "x"' } }, count);
analytics.identify({ anonymousId: "device-1", traits: { seats: 3 } }, count);
analytics.closeAndFlush().then(() => console.log(failures));
