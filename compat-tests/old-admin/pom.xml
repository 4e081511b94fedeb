<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>geminga</groupId>
    <artifactId>java-support</artifactId>
    <version>0</version>
    <relativePath>../java-support</relativePath>
  </parent>
  <artifactId>old-admin</artifactId>

  <properties>
    <client.version>2.7.0</client.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client-admin</artifactId>
      <version>${client.version}</version>
      <scope>test</scope>
    </dependency>
  </dependencies>
</project>
