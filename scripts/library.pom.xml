<!-- One library that the tests run, with what it needs. Nothing is built from this. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ngx_kafka</groupId>
  <artifactId>test-library</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>${library.group}</groupId>
      <artifactId>${library.name}</artifactId>
      <version>${library.version}</version>
    </dependency>
  </dependencies>
</project>
