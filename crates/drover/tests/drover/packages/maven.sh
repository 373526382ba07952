# A parent POM and a jar in a mirror, the user's settings, and a project that needs both.
# Maven's lifecycle plugins are too large to serve. So the jar is a build extension, which `mvn validate` fetches
# with no plugin.

# Takes a group, a name, a version, and for a jar the folder of its classes.
publish() {
    folder=$SERVED/$(echo "$1" | tr . /)/$2/$3
    mkdir -p "$folder"
    packaging=pom
    if [ $# = 4 ]; then
        packaging=jar
        jar --create --file "$folder/$2-$3.jar" -C "$4" .
    fi
    cat >"$folder/$2-$3.pom" <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version><packaging>$packaging</packaging>
</project>
END
    for file in "$folder"/*; do
        sha1sum <"$file" | cut -d ' ' -f 1 >"$file.sha1"
    done
}

mkdir "$BUILD/classes" "$BUILD/empty" ~/.m2
echo 'package company; public class Greeting { public static String text() { return "hello"; } }' >"$BUILD/Greeting.java"
javac -d "$BUILD/classes" "$BUILD/Greeting.java"
publish company parent 1.0.0
publish company greeting 1.0.0 "$BUILD/classes"
# Maven before 3.9 adds this to every extension.
publish org.codehaus.plexus plexus-utils 1.1 "$BUILD/empty"

cat >~/.m2/settings.xml <<END
<settings>
  <mirrors>
    <mirror><id>company</id><mirrorOf>*</mirrorOf><url>https://$ADDRESS/</url></mirror>
  </mirrors>
  <servers>
    <server><id>company</id><username>developer</username><password>$SECRET</password></server>
  </servers>
</settings>
END
# Java takes the home from /etc/passwd, which does not name the scratch one.
echo 'MAVEN_OPTS="$MAVEN_OPTS -Duser.home=$HOME"' >~/.mavenrc

echo target >.gitignore
cat >pom.xml <<END
<project>
  <modelVersion>4.0.0</modelVersion>
  <parent><groupId>company</groupId><artifactId>parent</artifactId><version>1.0.0</version><relativePath/></parent>
  <artifactId>app</artifactId>
  <build>
    <extensions>
      <extension><groupId>company</groupId><artifactId>greeting</artifactId><version>1.0.0</version></extension>
    </extensions>
  </build>
</project>
END
cat >AppTest.java <<END
public class AppTest {
    public static void main(String[] arguments) {
        if (!company.Greeting.text().equals("hello")) throw new AssertionError();
        System.out.println("test passed");
    }
}
END
