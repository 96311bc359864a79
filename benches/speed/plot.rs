//! Cost against size, as SVG.

const LEFT: f64 = 60.0;
const RIGHT: f64 = 500.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = 290.0;
/// Told apart with any colour vision.
const COLOURS: [&str; 3] = ["#0072b2", "#d55e00", "#009e73"];

/// Each curve has a name and its points: a size, and the cost relative to that at the first size.
pub fn draw(curves: &[(&str, Vec<(f64, f64)>); 3]) -> String {
    let sizes: Vec<f64> = curves[0].1.iter().map(|(size, _)| *size).collect();
    let (smallest, largest) = (sizes[0], sizes[sizes.len() - 1]);
    let highest = curves.iter().flat_map(|(_, points)| points).fold(2.0, |highest, (_, cost)| cost.max(highest));
    let step = (highest / 2.0).ceil() / 2.0;
    let x = |size: f64| LEFT + (RIGHT - LEFT) * (size / smallest).log(largest / smallest);
    let y = |cost: f64| BOTTOM - (BOTTOM - TOP) * cost / (4.0 * step);
    let label = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
    };

    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 345" width="620" font-family="sans-serif" font-size="13">"#.into(),
        r#"<rect width="620" height="345" fill="white"/>"#.into(),
        label(LEFT, 24.0, "start", "#222", &format!("Median time of one call, relative to that with {smallest} load balancers")),
        label((LEFT + RIGHT) / 2.0, BOTTOM + 42.0, "middle", "#222", "Load balancers (log scale)"),
    ];
    for cost in (0..=4).map(|line| f64::from(line) * step) {
        parts.push(format!(r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#ddd"/>"##, y(cost)));
        parts.push(label(LEFT - 10.0, y(cost) + 4.0, "end", "#555", &format!("{cost}×")));
    }
    parts.extend(sizes.iter().map(|size| label(x(*size), BOTTOM + 20.0, "middle", "#555", &size.to_string())));

    let mut lines: Vec<_> = curves
        .iter()
        .zip(COLOURS)
        .map(|((name, points), colour)| (y(points[points.len() - 1].1), name, points, colour))
        .collect();
    // From the top down, so that names of lines that end close together can make way.
    lines.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut name_at = 0.0;
    for (end, name, points, colour) in lines {
        let places = points.iter().map(|(size, cost)| (x(*size), y(*cost)));
        let path: Vec<String> = places.clone().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        parts
            .push(format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#, path.join(" ")));
        parts.extend(places.map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)));
        name_at = (end + 4.0).max(name_at + 15.0);
        parts.push(label(RIGHT + 10.0, name_at, "start", colour, name));
    }
    parts.join("\n") + "\n</svg>\n"
}
