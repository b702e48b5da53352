import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.logging.Level;
import java.util.logging.Logger;
import org.apache.catalina.Context;
import org.apache.catalina.Wrapper;
import org.apache.catalina.startup.Tomcat;

/** Each request computes for as many milliseconds as its query says, on one of Tomcat's 200 threads. */
public class TomcatSite extends HttpServlet {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    public static void main(String[] args) throws Exception {
        Logger.getLogger("").setLevel(Level.SEVERE);
        Tomcat tomcat = new Tomcat();
        tomcat.setPort(8080);
        tomcat.getConnector();
        Context context = tomcat.addContext("", null);
        Wrapper servlet = Tomcat.addServlet(context, "site", new TomcatSite());
        for (String route : new String[] {"/item", "/search", "/report"}) {
            servlet.addMapping(route);
        }
        tomcat.start();
        tomcat.getServer().await();
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        long end = THREADS.getCurrentThreadCpuTime() + 1_000_000 * Long.parseLong(request.getParameter("ms"));
        while (THREADS.getCurrentThreadCpuTime() < end) {}
        response.setContentLength(2);
        response.getWriter().write("ok");
    }
}
