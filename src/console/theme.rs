//! Colours by role, from the files in `themes/` or the user's own.

use anyhow::{Result, bail};
use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;

const VERSION: u32 = 1;
const BUILT_IN: [(&str, &str); 4] = [
    ("terminal", include_str!("../../themes/terminal.toml")),
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    ("colorblind", include_str!("../../themes/colorblind.toml")),
];

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Paint(Color);

impl TryFrom<String> for Paint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| {
            format!("`{text}` is not a colour; write it like \"cyan\", \"#5cc8f5\" or \"208\"")
        })
    }
}

/// The contents of a theme file. Colours that it omits come from `base`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ThemeFile {
    version: Option<u32>,
    base: Option<String>,
    background: Option<Paint>,
    text: Option<Paint>,
    muted: Option<Paint>,
    border: Option<Paint>,
    accent: Option<Paint>,
    selection: Option<Paint>,
    good: Option<Paint>,
    warning: Option<Paint>,
    fault: Option<Paint>,
    finding: Option<Paint>,
    #[serde(default)]
    series: Vec<Paint>,
}

/// The default has no colours at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Theme {
    pub(super) page: Style,
    pub(super) muted: Style,
    pub(super) border: Style,
    pub(super) accent: Style,
    /// The background of the selected row. Without one, the row is shown in reverse video.
    pub(super) selection: Option<Color>,
    pub(super) good: Style,
    pub(super) warning: Style,
    pub(super) fault: Style,
    pub(super) finding: Style,
    series: Vec<Style>,
}

impl Theme {
    pub fn names() -> [&'static str; 4] {
        BUILT_IN.map(|(name, _)| name)
    }

    pub fn built_in(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace("colour", "color").replace(['-', '_'], "");
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Self::default().painted(&toml::from_str(text).expect("built-in themes are valid")))
    }

    pub fn from_file(file: &ThemeFile) -> Result<Self> {
        if let Some(version) = file.version.filter(|version| *version != VERSION) {
            bail!("it is version {version}, and this faultdeck reads version {VERSION}; upgrade");
        }
        let base = file.base.as_deref().unwrap_or("terminal");
        match Self::built_in(base) {
            Some(base) => Ok(base.painted(file)),
            None => bail!("unknown base `{base}`; use one of: {}", Self::names().join(", ")),
        }
    }

    fn painted(mut self, file: &ThemeFile) -> Self {
        for (style, paint) in [
            (&mut self.page, file.text),
            (&mut self.muted, file.muted),
            (&mut self.border, file.border),
            (&mut self.accent, file.accent),
            (&mut self.good, file.good),
            (&mut self.warning, file.warning),
            (&mut self.fault, file.fault),
            (&mut self.finding, file.finding),
        ] {
            style.fg = paint.map(|paint| paint.0).or(style.fg);
        }
        self.page.bg = file.background.map(|paint| paint.0).or(self.page.bg);
        if let Some(Paint(color)) = file.selection {
            self.selection = (color != Color::Reset).then_some(color);
        }
        if !file.series.is_empty() {
            self.series = file.series.iter().map(|paint| Style::new().fg(paint.0)).collect();
        }
        self
    }

    /// One of the colours that tell states, agents and kinds of value apart.
    pub(super) fn series(&self, index: usize) -> Style {
        index.checked_rem(self.series.len()).map_or(Style::new(), |index| self.series[index])
    }

    pub(super) fn key(&self) -> Style {
        self.accent.add_modifier(Modifier::BOLD)
    }
}

/// Bold reverse video in `style`'s colour, so that the text stands out even without colours.
pub(super) fn badge(style: Style) -> Style {
    style.add_modifier(Modifier::REVERSED | Modifier::BOLD)
}

/// The nearest of xterm's 256 colours, for a terminal that has no more.
pub(super) fn indexed(color: Color) -> Color {
    let Color::Rgb(red, green, blue) = color else { return color };
    let channels = [red, green, blue].map(i32::from);
    let steps = channels.map(|value| if value < 48 { 0 } else { ((value - 35) / 40).max(1) });
    let grey = ((channels.iter().sum::<i32>() / 3 - 3) / 10).clamp(0, 23);
    let distance = |to: [i32; 3]| (0..3).map(|i| (to[i] - channels[i]).pow(2)).sum::<i32>();
    let in_cube = steps.map(|step| if step == 0 { 0 } else { 55 + 40 * step });
    let index = if distance([8 + 10 * grey; 3]) < distance(in_cube) {
        232 + grey
    } else {
        16 + 36 * steps[0] + 6 * steps[1] + steps[2]
    };
    Color::Indexed(index as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn luminance(color: Color) -> f64 {
        let Color::Rgb(red, green, blue) = color else { panic!("{color} is not exact") };
        let linear = |value: u8| ((f64::from(value) / 255.0 + 0.055) / 1.055).powf(2.4);
        0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue)
    }

    #[test]
    fn every_text_colour_has_the_contrast_that_wcag_asks_for() {
        for name in &Theme::names()[1..] {
            let theme = Theme::built_in(name).unwrap();
            let paper = luminance(theme.page.bg.unwrap()) + 0.05;
            let Theme { page, muted, accent, good, warning, fault, finding, .. } = theme;
            for style in
                [page, muted, accent, good, warning, fault, finding].iter().chain(&theme.series)
            {
                let ink = luminance(style.fg.unwrap()) + 0.05;
                assert!(ink.max(paper) / ink.min(paper) >= 4.5, "{name}: {style:?}");
            }
        }
    }

    #[test]
    fn the_default_colours_can_be_read_on_white_and_on_black() {
        let exact = |color| {
            let Color::Indexed(index @ 16..) = color else {
                panic!("{color} depends on the terminal")
            };
            let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
            match index - 16 {
                grey @ 216.. => [8 + 10 * (grey - 216); 3],
                cube => [cube / 36, cube / 6 % 6, cube % 6].map(level),
            }
        };
        let Theme { muted, accent, good, warning, fault, finding, series, .. } =
            Theme::built_in("terminal").unwrap();
        for style in [muted, accent, good, warning, fault, finding].iter().chain(&series) {
            let [red, green, blue] = exact(style.fg.unwrap());
            let ink = luminance(Color::Rgb(red, green, blue)) + 0.05;
            // No colour has a contrast of more than 4.6 with both.
            assert!((1.05 / ink).min(ink / 0.05) >= 3.8, "{style:?}");
        }
    }

    #[test]
    fn a_user_s_theme_changes_only_what_it_names() {
        let load = |text| Theme::from_file(&toml::from_str(text).unwrap());
        let dark = Theme::built_in("dark").unwrap();
        let expected = Theme { fault: Style::new().fg(Color::Indexed(208)), ..dark };
        assert_eq!(load("base = 'dark'\nfault = '208'").unwrap(), expected);
        assert!(load("version = 2").unwrap_err().to_string().contains("upgrade"));
    }

    #[test]
    fn exact_colours_fall_back_on_the_nearest_of_256() {
        let nearest =
            [(255, 135, 0), (18, 20, 18), (0, 0, 0)].map(|(r, g, b)| indexed(Color::Rgb(r, g, b)));
        assert_eq!(nearest, [208, 233, 16].map(Color::Indexed));
    }
}
