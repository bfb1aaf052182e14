import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import software.amazon.awssdk.auth.credentials.*;
import software.amazon.awssdk.auth.signer.Aws4Signer;
import software.amazon.awssdk.auth.signer.params.Aws4PresignerParams;
import software.amazon.awssdk.http.*;
import software.amazon.awssdk.regions.Region;

/**
 * Has a broker check opaque tokens, Amazon MSK's and Google's. A test makes a token or an access key
 * known by a file of that name, with the principal, the expiry and, for AWS, the region, the secret
 * key and the session token. Each login is noted in a file beside that one.
 */
public class TokenValidator implements AuthenticateCallbackHandler {
    private static final ObjectMapper JSON = new ObjectMapper();
    private Path folder;

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
        folder = Path.of((String) jaas.get(0).getOptions().get("folder"));
    }

    public void handle(Callback[] callbacks) {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback request) {
                try {
                    request.token(validate(request.tokenValue()));
                } catch (Exception refusal) {
                    refusal.printStackTrace();
                    request.error("invalid_token", null, null);
                }
            }
        }
    }

    public void close() {}

    private OAuthBearerToken validate(String token) throws IOException {
        String[] parts = token.split("\\.");
        // Such is the start of "https://" in base64.
        String name = token.startsWith("aHR0cHM6Ly9") ? checkAws(URI.create(decode(token)))
                : parts.length == 3 ? checkGoogle(parts) : token;
        List<String> known = Files.readAllLines(folder.resolve(name));
        long expiry = Long.parseLong(known.get(1));
        require(expiry > System.currentTimeMillis(), "it has expired");
        Files.writeString(folder.resolve(name + ".logins"), "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        return new BasicOAuthBearerToken(token, Set.of(), expiry, known.get(0), null);
    }

    /** Signs the same request with AWS's own signer, and returns the access key's id. */
    @SuppressWarnings("deprecation")
    private String checkAws(URI address) throws IOException {
        Map<String, List<String>> query = new TreeMap<>();
        for (String pair : address.getRawQuery().split("&")) {
            String[] sides = pair.split("=", 2);
            query.put(sides[0], List.of(URLDecoder.decode(sides[1], StandardCharsets.UTF_8)));
        }
        require(query.remove("User-Agent") != null, "it names no agent");
        String id = query.get("X-Amz-Credential").get(0).split("/")[0];
        List<String> known = Files.readAllLines(folder.resolve(id));
        AwsCredentials keys = known.size() > 4 ? AwsSessionCredentials.create(id, known.get(3), known.get(4))
                : AwsBasicCredentials.create(id, known.get(3));
        DateTimeFormatter stamp = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX");
        Instant time = stamp.parse(query.get("X-Amz-Date").get(0), Instant::from);
        require(Duration.between(time, Instant.now()).abs().toSeconds() < 60, "it was not signed just now");

        SdkHttpFullRequest request = SdkHttpFullRequest.builder().method(SdkHttpMethod.GET).protocol("https")
                .host("kafka." + known.get(2) + ".amazonaws.com")
                .appendRawQueryParameter("Action", "kafka-cluster:Connect").build();
        SdkHttpFullRequest signed = Aws4Signer.create().presign(request, Aws4PresignerParams.builder()
                .awsCredentials(keys).signingName("kafka-cluster").signingRegion(Region.of(known.get(2)))
                .signingClockOverride(Clock.fixed(time, ZoneOffset.UTC))
                .expirationTime(time.plusSeconds(900)).build());
        require(signed.host().equals(address.getHost()), "its host is wrong");
        require(new TreeMap<>(signed.rawQueryParameters()).equals(query), "its signature is wrong");
        return id;
    }

    /** Returns the access token that is wrapped in it. */
    private String checkGoogle(String[] parts) throws IOException {
        JsonNode header = JSON.readTree(decode(parts[0]));
        JsonNode claims = JSON.readTree(decode(parts[1]));
        String name = decode(parts[2]);
        List<String> known = Files.readAllLines(folder.resolve(name));
        long expiry = Long.parseLong(known.get(1)) / 1000;
        require(header.path("alg").asText().equals("GOOG_OAUTH2_TOKEN"), "its header is wrong");
        require(claims.path("sub").asText().equals(known.get(0)), "its subject is wrong");
        require(Math.abs(claims.path("exp").asLong() - expiry) < 60, "its expiry is wrong");
        return name;
    }

    private static String decode(String text) {
        return new String(Base64.getUrlDecoder().decode(text), StandardCharsets.UTF_8);
    }

    private static void require(boolean holds, String otherwise) {
        if (!holds) throw new IllegalArgumentException(otherwise);
    }
}
