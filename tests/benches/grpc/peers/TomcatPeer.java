import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.apache.catalina.startup.Tomcat;
import org.apache.coyote.http2.Http2Protocol;

/** An application on Tomcat with one path. A further argument after the port has its 404 wait for the body. */
public class TomcatPeer extends HttpServlet {
    private static final String PATH = "/shop.Orders/Get";

    public static void main(String[] args) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(Integer.parseInt(args[0]));
        tomcat.getConnector().addUpgradeProtocol(new Http2Protocol());
        String mapping = args.length > 1 ? "/*" : PATH;
        Tomcat.addServlet(tomcat.addContext("", null), "site", new TomcatPeer()).addMapping(mapping);
        tomcat.start();
        tomcat.getServer().await();
    }

    @Override
    protected void service(HttpServletRequest request, HttpServletResponse response) throws IOException {
        request.getInputStream().readAllBytes();
        response.setStatus(request.getRequestURI().equals(PATH) ? 200 : 404);
        response.getWriter().write("a page");
    }
}
