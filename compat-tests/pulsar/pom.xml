<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves the class path of Apache Pulsar, the broker that scenarios are checked against. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>geminga</groupId>
  <artifactId>reference-broker</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <pulsar.version>4.2.4</pulsar.version>
  </properties>

  <!-- Pulsar's own choice of versions, which Maven would otherwise not apply to its dependencies. -->
  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker-auth-oidc</artifactId>
      <!-- The newest of this plug-in that Maven Central has. -->
      <version>4.0.8</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
